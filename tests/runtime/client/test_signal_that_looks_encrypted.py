import json

import pytest

from stepwell import InvalidInput, Job
from stepwell.queue.encryption.keyring import Keyring, new_key


async def test_a_payload_cannot_make_a_job_decrypt_a_stolen_value(make_app):
    keys = [new_key()]
    app, stolen = make_app(encryption_keys=keys), json.loads(Keyring(keys).encrypt('"secret"'))

    @app.worker(encrypted=True)
    async def listen(job: Job) -> object:
        return (await job.signal("hook", timeout=60)).payload

    with pytest.raises(InvalidInput, match="form of an encrypted value"):
        await app.signals.send("hook", stolen)
    await app.signals.send("hook", stolen, encrypted=True)
    async with app.running():
        ended = await app.jobs.wait((await listen.enqueue()).id, 30)
    assert app.encryption.decrypt(ended).result == stolen
