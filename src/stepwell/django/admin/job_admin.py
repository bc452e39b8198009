"""The admin's views of jobs, and who may use them."""

from collections.abc import Callable
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME, ActionForm
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.response import TemplateResponse
from django.urls import URLPattern, path, reverse

from stepwell import InvalidInput, JobInfo, JobPage, NotFound, StepwellError
from stepwell.display import show_text
from stepwell.django import app
from stepwell.django.admin import detail, listing
from stepwell.django.admin.changes import VERBS, Change, ShownJob, find
from stepwell.django.models import StepwellJob

_ACTIONS = [("", "---------"), ("retry", "Retry selected jobs"), ("cancel", "Cancel selected jobs")]
_STYLE = forms.Media(css={"all": ["stepwell/admin.css"]})


class JobAdmin(admin.ModelAdmin):
    """Lists, shows, retries and cancels jobs. It has no view that adds, edits or deletes one."""

    list_per_page = 50

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return request.user.has_perm("stepwell.view_job") or self.has_control_permission(request)

    def has_control_permission(self, request: HttpRequest) -> bool:
        """Whether the user may retry and cancel jobs."""
        return bool(request.user.has_perm("stepwell.control_job"))

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def get_urls(self) -> list[URLPattern]:
        # The admin's index and its log link to these names.
        views: list[tuple[str, str, Callable[..., HttpResponse]]] = [
            ("", "changelist", self._list_view),
            ("<int:job_id>/change/", "change", self._job_view),
            ("<int:job_id>/history/", "history", self._history_view),
        ]
        return [
            path(route, self._guarded(view), name=self._url_name(name))
            for route, name, view in views
        ]

    def get_object(
        self, request: HttpRequest, object_id: str, from_field: str | None = None
    ) -> StepwellJob | None:
        job = find(app.jobs, int(object_id))
        return None if job is None else _as_model(job)

    def _guarded(self, view: Callable[..., HttpResponse]) -> Any:
        def guarded(request: HttpRequest, **params: int) -> HttpResponse:
            if not self.has_view_permission(request):
                raise PermissionDenied
            try:
                if request.method != "POST":
                    return view(request, **params)
                self._change(request)
                return HttpResponseRedirect(request.get_full_path())
            except StepwellError as error:
                return self._failure(request, error)

        return self.admin_site.admin_view(guarded)  # It checks the session and the CSRF token.

    def _list_view(self, request: HttpRequest) -> HttpResponse:
        page = listing.search(app.jobs, request.GET, self.list_per_page)
        context = listing.context(page, request.GET, listing.published_workers())
        if self.has_control_permission(request):
            form = ActionForm(auto_id=None)
            form.fields["action"].choices = _ACTIONS
            context |= {"action_form": form, "selection_note": f"0 of {len(page.jobs)} selected"}
        return self._render_list(request, page, context)

    def _job_view(self, request: HttpRequest, job_id: int) -> HttpResponse:
        job = app.jobs.get_sync(job_id)
        context = detail.context(job) | {
            "title": str(_as_model(job)),
            "original": _as_model(job),
            "media": _STYLE,
            "has_view_permission": True,
            "may_control": self.has_control_permission(request),
        }
        return self._render(request, "job", context)

    def _history_view(self, request: HttpRequest, job_id: int) -> HttpResponse:
        return self.history_view(request, str(job_id))

    def _change(self, request: HttpRequest) -> None:
        if not self.has_control_permission(request):
            raise PermissionDenied
        action = request.POST.get("action")
        chosen = {ShownJob.parse(each) for each in request.POST.getlist(ACTION_CHECKBOX_NAME)}
        if action not in VERBS or not chosen:
            text = "No job was changed: choose an action and at least one job."
            self.message_user(request, text, messages.WARNING)
            return

        def log(job: JobInfo) -> None:
            text = f"{VERBS[action].capitalize()} the {job.state} job."
            self.log_change(request, _as_model(job), text)

        for level, text in Change(app.jobs, action, log).apply(chosen):
            self.message_user(request, show_text(text), level)

    def _failure(self, request: HttpRequest, error: StepwellError) -> HttpResponse:
        self.message_user(request, show_text(str(error)), messages.ERROR)
        if isinstance(error, NotFound):
            name = f"admin:{self._url_name('changelist')}"
            return HttpResponseRedirect(reverse(name, current_app=self.admin_site.name))
        page = JobPage([], None)
        context = listing.context(page, request.GET, []) | {"failed": True}
        response = self._render_list(request, page, context)
        response.status_code = 400 if isinstance(error, InvalidInput) else 503
        return response

    def _render_list(
        self, request: HttpRequest, page: JobPage, context: dict[str, Any]
    ) -> HttpResponse:
        # Django's templates read these from a ChangeList, which cannot be made without a count.
        changelist = {
            "opts": self.opts,
            "has_filters": True,
            "result_list": page.jobs,
            "result_count": len(page.jobs),
        }
        more = {
            "title": "Jobs",
            "cl": changelist,
            "page_size": self.list_per_page,
            "actions_on_top": True,
            "media": self.media + _STYLE,
        }
        return self._render(request, "jobs", context | more)

    def _render(self, request: HttpRequest, name: str, context: dict[str, Any]) -> HttpResponse:
        request.current_app = self.admin_site.name
        context = {**self.admin_site.each_context(request), "opts": self.opts, **context}
        return TemplateResponse(request, f"admin/stepwell/{name}.html", context)

    def _url_name(self, view: str) -> str:
        return f"{self.opts.app_label}_{self.opts.model_name}_{view}"


def _as_model(job: JobInfo) -> StepwellJob:
    return StepwellJob(id=job.id, worker=show_text(job.worker))
