"""The clients that an application uses to enqueue, read and manage jobs, such as `app.jobs`."""
