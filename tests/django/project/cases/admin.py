# ruff: noqa: PT009  Django's runner shows no values for a bare assert.
import asyncio
import io
import json
from unittest import mock

from bs4 import BeautifulSoup
from django.contrib.admin.models import LogEntry
from django.contrib.auth.models import Permission, User
from django.core.management import call_command
from django.db import connection
from django.test import Client, TestCase, TransactionTestCase

from stepwell import DatabaseUnavailable, Job, NewJob, Workflow
from stepwell.django import app
from stepwell.django.admin import JobAdmin, changes, listing
from stepwell.runtime.client import search

JOBS = "/admin/stepwell/stepwelljob/"
SCHEMA = '"Odd ""jobs"" %s"'


@app.worker(max_attempts=1)
async def echo(job: Job, text: str = "", fail: bool = False) -> str:
    if fail:
        raise ValueError(text)
    return text


@app.worker(encrypted=True, max_attempts=1)
async def secret(job: Job, text: str) -> None:
    raise ValueError(text)


def enqueue(**options):
    return app.enqueue_sync(echo.new().options(**options)).id


def cancelled(**options):
    app.jobs.cancel_sync(job_id := enqueue(**options))
    return job_id


def state(job_id):
    return app.jobs.get_sync(job_id).state


def run_until_ended(*refs):
    async def run():
        async with app.running():
            for ref in refs:
                await app.jobs.wait(ref.id, timeout=60)

    asyncio.run(run())


def said(page):
    return [each.text for each in page.select(".messagelist li")]


def listed(page):
    return [int(link.text.rpartition("#")[2]) for link in page.select("#result_list tbody th a")]


def buttons(page):
    return [each.text for each in page.select(".stepwell-job button")]


class Pages:
    def setUp(self):
        with connection.cursor() as cursor:  # Long enough to get a separator, were ids localized.
            cursor.execute(f"select setval('{SCHEMA}.job_ids', nextval('{SCHEMA}.job_ids') + 1000)")
        self.sign_in("control_job")

    def sign_in(self, *permissions, is_staff=True):
        self.user = User.objects.create(username=f"u{User.objects.count()}", is_staff=is_staff)
        self.user.user_permissions.set(Permission.objects.filter(codename__in=permissions))
        self.client.force_login(self.user)

    def get(self, url=JOBS, status=200, **query):
        response = self.client.get(url, query or None, follow=True)
        self.assertEqual(response.status_code, status)
        return BeautifulSoup(response.content, "html.parser")

    def job(self, job_id):
        return self.get(f"{JOBS}{job_id}/change/")

    def form(self, action, *ids):
        """What the list would send for these jobs."""
        boxes = self.get(q=" ".join(map(str, ids))).select("input.action-select")
        self.assertEqual(len(boxes), len(ids))
        return {"action": action, "_selected_action": [box["value"] for box in boxes]}

    def send(self, form, url=JOBS):
        response = self.client.post(url, form, follow=True)
        return said(BeautifulSoup(response.content, "html.parser"))

    def press(self, job_id, label):
        page = self.job(job_id)
        form = {
            "action": page.find("button", string=label)["value"],
            "_selected_action": page.select_one("[name=_selected_action]")["value"],
        }
        return self.send(form, f"{JOBS}{job_id}/change/")


class Listing(Pages, TestCase):
    def test_filters_and_search(self):
        plain, mail, ended = enqueue(), enqueue(queue="mail"), cancelled()
        hidden = secret.enqueue_sync("a").id
        self.assertEqual(listed(page := self.get()), [hidden, ended, mail, plain])
        links = {each.text: each["href"] for each in page.select("#changelist-filter a")}
        for name, expected in {"cancelled": ended, "mail": mail, secret.name: hidden}.items():
            self.assertEqual(listed(self.get(JOBS + links[name])), [expected])
        self.assertEqual(listed(self.get(q=f"#{plain}, {ended} {'9' * 5000}")), [ended, plain])
        self.assertEqual(listed(self.get(q=echo.name, state="available")), [mail, plain])
        self.assertEqual(listed(self.get(q=echo.name, worker=secret.name)), [])
        task = app.enqueue_sync(NewJob.named("task:shop.tasks.mail")).id
        for text in (f"{task}-{'0a' * 16}", "shop.tasks.mail", "task:shop.tasks.mail"):
            self.assertEqual(listed(self.get(q=text)), [task])
        self.assertEqual(listed(self.get(q="x" * 128)), [])

    def test_pages_keep_the_filter_and_a_search_that_runs_out_of_time_goes_on(self):
        wanted = [enqueue(queue="mail") for _ in range(3)]
        app.enqueue_many_sync([echo.new()] * 8)
        with (
            mock.patch.object(JobAdmin, "list_per_page", 2),
            mock.patch.multiple(search, SECONDS=0, SLICE=5),
        ):
            with mock.patch.object(listing, "SECONDS", 0):
                page = self.get(queue="mail")
            self.assertEqual(listed(page), [])
            self.assertIn("0 jobs so far", page.text)
            with mock.patch.object(listing, "SECONDS", 60):
                page = self.get(JOBS + page.find("a", string="Search further")["href"])
                self.assertEqual(listed(page), wanted[:0:-1])
                page = self.get(JOBS + page.find("a", string="Older")["href"])
        self.assertEqual(listed(page), wanted[:1])
        self.assertIsNone(page.find("a", rel="next"))

    def test_bad_input_and_an_outage_are_explained(self):
        self.assertIn("Unknown state", said(self.get(status=400, state="done"))[0])
        self.assertIn("Cursor must be", said(self.get(status=400, cursor="x"))[0])
        self.assertIn("printable", said(self.get(status=400, q="a\0"))[0])
        self.assertIn("There is no job 5", said(self.job(5))[0])
        self.assertIn("job's id", said(self.get(f"{JOBS}{2**70}/change/", status=400))[0])
        self.assertIn("reload the page", self.send({"action": "retry", "_selected_action": "x"})[0])
        self.assertIn("No job was changed", self.send(self.form("delete_selected", enqueue()))[0])
        with mock.patch.object(app.jobs, "search_sync", side_effect=DatabaseUnavailable("down")):
            self.assertEqual(said(self.get(status=503)), ["Down"])

    def test_another_site_links_to_itself(self):
        job_id = enqueue()
        link = self.get("/other/stepwell/stepwelljob/").select_one("#result_list tbody a")
        self.assertEqual(link["href"], f"/other/stepwell/stepwelljob/{job_id}/change/")


class Access(Pages, TestCase):
    def test_each_permission_gives_only_its_own(self):
        job_id = enqueue()
        form = self.form("cancel", job_id)
        urls = [JOBS, f"{JOBS}{job_id}/change/", f"{JOBS}{job_id}/history/"]

        self.sign_in("view_job")
        self.assertEqual(self.get("/admin/").find("a", string="Jobs")["href"], JOBS)
        for url in urls:
            self.assertEqual(self.get(url).select("[name=action], [name=_selected_action]"), [])
            self.assertEqual(self.client.post(url, form).status_code, 403)

        self.sign_in()
        self.assertIsNone(self.get("/admin/").find("a", string="Jobs"))
        self.assertEqual([self.client.get(url).status_code for url in urls], [403] * 3)

        self.sign_in("control_job", is_staff=False)
        self.assertIn("/admin/login/", self.client.post(JOBS, form).url)
        self.assertEqual(state(job_id), "available")

    def test_a_change_needs_a_post_with_the_csrf_token(self):
        form = self.form("cancel", job_id := enqueue())
        self.client = Client(enforce_csrf_checks=True)
        self.client.force_login(self.user)
        self.assertEqual(self.client.post(JOBS, form).status_code, 403)
        token = self.get(**form).select_one("#changelist-form [name=csrfmiddlewaretoken]")
        self.assertEqual(state(job_id), "available")
        self.send(form | {"csrfmiddlewaretoken": token["value"]})
        self.assertEqual(state(job_id), "cancelled")

    def test_not_even_a_superuser_adds_or_deletes(self):
        self.client.force_login(User.objects.create_superuser("root"))
        job_id = enqueue()
        options = self.get().select("select[name=action] option")
        self.assertEqual([each["value"] for each in options], ["", "retry", "cancel"])
        self.assertEqual(self.get("/admin/stepwell/").select(".app-stepwell .addlink"), [])
        for url in ("add/", f"{job_id}/delete/"):
            self.assertEqual(self.client.get(JOBS + url).status_code, 404)


class Changes(Pages, TestCase):
    def test_a_retry_says_what_it_did_to_each_job(self):
        ended, later, due = cancelled(), enqueue(delay=3600), enqueue()
        duplicate, moved, gone = cancelled(unique="key"), enqueue(delay=3600), cancelled()
        enqueue(unique="key")
        form = self.form("retry", ended, later, due, duplicate, moved, gone)
        app.jobs.cancel_sync(moved)
        app.jobs.delete_sync(gone)
        self.assertEqual(
            self.send(form),
            [
                f"2 jobs ({ended}, {later}) were retried.",
                f"Job {due} was not retried: already due.",
                f"Job {duplicate} was not retried: a needed job of the workflow has failed or was "
                "deleted, or another job holds the unique key.",
                f"Job {moved} was not retried: changed since the page was loaded, and now "
                "cancelled.",
                f"Job {gone} was not retried: no longer stored.",
            ],
        )
        states = [state(each) for each in (ended, later, duplicate, moved)]
        self.assertEqual(states, ["available", "available", "cancelled", "cancelled"])
        self.assertCountEqual(
            LogEntry.objects.values_list("user", "object_id", "change_message"),
            [
                (self.user.pk, str(ended), "Retried the cancelled job."),
                (self.user.pk, str(later), "Retried the scheduled job."),
            ],
        )

    def test_a_job_that_changes_just_before_its_retry_is_left_alone(self):
        form, find = self.form("retry", job_id := enqueue(delay=3600)), changes.find

        def find_then_cancel(jobs, job_id):
            found = find(jobs, job_id)
            jobs.cancel_sync(job_id)
            return found

        with mock.patch.object(changes, "find", find_then_cancel):
            self.assertIn("and now cancelled", self.send(form)[0])
        self.assertEqual(state(job_id), "cancelled")

    def test_a_workflows_jobs_are_retried_whatever_their_order(self):
        flow = Workflow("flow")
        flow.add("second", echo.new(), after="first")
        flow.add("first", echo.new())
        app.workflows.cancel_sync(app.workflows.enqueue_sync(flow).id)
        [message] = self.send(self.form("retry", *listed(self.get())))
        self.assertRegex(message, r"2 jobs .* were retried")
        self.assertCountEqual([job.state for job in app.jobs.list_sync()], ["available", "waiting"])

    def test_a_cancel_is_reported_and_logged(self):
        live, ended = enqueue(), cancelled()
        self.assertEqual(
            self.send(self.form("cancel", live, ended)),
            [f"Job {live} was cancelled.", f"Job {ended} was not cancelled: already ended."],
        )
        self.assertEqual(state(live), "cancelled")
        self.assertIn("Cancelled the available job.", self.get(f"{JOBS}{live}/history/").text)
        recent = self.get("/admin/").select_one("#recent-actions-module a")
        self.assertEqual(recent["href"], f"{JOBS}{live}/change/")

    def test_an_outage_does_not_hide_what_was_done_before_it(self):
        form = self.form("cancel", first := enqueue(), last := enqueue())
        found = [changes.find(app.jobs, last), DatabaseUnavailable("down")]
        with mock.patch.object(changes, "find", side_effect=found):
            self.assertEqual(
                self.send(form),
                [f"Job {last} was cancelled.", "Stopped early, so check the remaining jobs: down"],
            )
        self.assertEqual([state(first), state(last)], ["available", "cancelled"])

    def test_a_jobs_page_offers_what_can_be_done(self):
        job_id = enqueue(delay=3600)
        self.assertEqual(self.press(job_id, "Run now"), [f"Job {job_id} was retried."])
        self.assertEqual(buttons(self.job(job_id)), ["Cancel job"])
        self.assertEqual(self.press(job_id, "Cancel job"), [f"Job {job_id} was cancelled."])
        self.assertEqual(buttons(self.job(job_id)), ["Retry"])


class WithANode(Pages, TransactionTestCase):
    def test_ended_jobs_are_shown_safely_and_repeat_only_on_request(self):
        odd = "<script>alert(1)</script>\u202e"
        jobs = echo.new(odd), echo.new(odd, True), secret.new("P-123"), echo.new("x" * 200_000)
        done, failed, hidden, huge = app.enqueue_many_sync(jobs)
        self.addCleanup(app.jobs.delete_many_sync, everything=True)
        run_until_ended(done, failed, hidden, huge)
        spelled = odd.replace("\u202e", "\\u202e")
        arguments, result = self.job(done.id).select("pre")
        self.assertEqual(json.loads(arguments.text), {"text": odd})
        self.assertEqual(result.text, f'"{spelled}"')
        self.assertRegex(self.job(done.id).text, r"Ended\d{4}-\d\d-\d\d \d\d:\d\d:\d\d JST")
        self.assertIn("raise ValueError(text)", self.job(failed.id).select("pre")[-1].text)
        self.assertIn(f"ValueError: {spelled}", self.get().text)
        self.assertEqual(
            [each.text for each in self.job(hidden.id).select("pre")],
            ['"(encrypted)"', "ValueError: (encrypted)"],
        )
        self.assertIn("characters cut", self.job(huge.id).text)
        for page in (self.get(), *(self.job(job.id) for job in (done, failed, hidden, huge))):
            self.assertNotRegex(str(page), "<script>alert|\u202e|P-123|gAAAAA|x{20000}")

        workers = self.get(state="waiting").select("[data-filter-title=worker] a")
        self.assertIn(secret.name, [each.text for each in workers])

        stale = self.form("retry", failed.id)
        self.assertEqual(self.send(stale), [f"Job {failed.id} was retried."])
        run_until_ended(failed)
        self.assertIn("changed since the page was loaded", self.send(stale)[0])

        self.assertIn("already completed", self.send(self.form("retry", done.id))[0])
        self.assertEqual(state(done.id), "completed")
        self.assertEqual(self.press(done.id, "Yes, run it again"), [f"Job {done.id} was retried."])
        self.assertEqual(state(done.id), "available")

    def test_commands_that_visit_every_model_are_unharmed(self):
        call_command("makemigrations", "stepwell", "--check", "--dry-run", verbosity=0)
        for options in ([], ["--all"]):
            call_command("dumpdata", *options, stdout=(dump := io.StringIO()))
            models = {each["model"] for each in json.loads(dump.getvalue())}
            self.assertIn("auth.user", models)
            self.assertNotIn("stepwell.stepwelljob", models)
        call_command("flush", interactive=False, verbosity=0)
        ours = Permission.objects.filter(content_type__app_label="stepwell")
        self.assertCountEqual([each.codename for each in ours], ["view_job", "control_job"])
