"""The state that all requests to one dashboard share."""

from functools import partial

from stepwell.agents import Caps, Conversations
from stepwell.queue.storage import backlog
from stepwell.runtime.app import App, core_of
from stepwell.runtime.doctor.examination import examine
from stepwell.web.reads import failing, history
from stepwell.web.reads.recent import Recent
from stepwell.web.reads.spending import Spending
from stepwell.web.security.sessions import Sessions
from stepwell.web.security.token import Token
from stepwell.web.settings import Settings


class Site:
    def __init__(self, app: App, settings: Settings) -> None:
        self.app = app
        self.settings = settings
        self.conversations = Conversations(app)
        self.caps = Caps(app)
        self.database = core_of(app).database
        self.spending = Spending(self.database, self.caps)
        token = settings.auth
        self.sessions = Sessions(token, self.database) if isinstance(token, Token) else None
        self.job_counts = Recent(partial(self.database.run, backlog.job_counts()))
        self.failing = Recent(partial(self.database.run, failing.count()))
        self.history = Recent(partial(history.count, self.database))
        self.checks = Recent(partial(examine, app), least_age=30)
