async def run(app, worker):
    async with app.running():
        return await app.jobs.wait((await worker.enqueue()).id, timeout=30)
