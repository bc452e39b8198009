def test_migrate_makes_the_schema(project):
    project.manage("migrate")
    project.run("from shop.jobs import write; write.enqueue_sync('a')")
    assert project.sql.states() == {"available": 1}
