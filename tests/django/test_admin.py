import re

import pytest


def test_the_admins_pages(project):
    """The cases are in project/cases/admin.py."""
    output = project.manage("test", "cases.admin", "--settings", "admin_settings")
    assert re.search(r"Ran [1-9]\d* tests", output)


@pytest.mark.slow
def test_a_project_without_the_admin_does_not_load_it(project):
    project.run("""
        import sys
        from django.core.management import call_command

        call_command("check", fail_level="WARNING")
        call_command("dumpdata", "stepwell")
        assert not {"django.contrib.admin", "stepwell.django.admin"} & set(sys.modules)
    """)
