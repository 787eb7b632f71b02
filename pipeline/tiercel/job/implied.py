"""Keys that follow from others, written out so that the rest of Tiercel meets one form of a job."""

from tiercel.job.schema import Job, Label, Users


def with_implied_keys(job: Job) -> Job:
    """Without users, each session stands for one. A model that needs a label gets one from the target kinds."""
    events, kinds = job.events, job.events.type
    if events.session and job.items and not job.users:
        job = job.model_copy(update={"users": Users(id=events.session)})
    needs_label = job.retrieval.model == "joint" if job.retrieval else job.ranking is not None
    if needs_label and not events.label and kinds and kinds.targets and set(kinds.targets) != set(kinds.weights or ()):
        label = Label.model_validate({"column": kinds.column, "one_of": kinds.targets})
        job = job.model_copy(update={"events": events.model_copy(update={"label": [label]})})
    return job
