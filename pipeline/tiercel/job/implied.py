"""Keys that follow from others, written out so that the rest of Tiercel meets one form of a job."""

from tiercel.job.model_specs import spec_of
from tiercel.job.schema import Job, Label, Users


def with_implied_keys(job: Job) -> Job:
    """Without users, each session stands for one. A model that needs a label gets one from the target types."""
    events, types = job.events, job.events.type
    if events.session and job.items and not job.users:
        job = job.model_copy(update={"users": Users(id=events.session)})
    needs_label = spec_of(job.retrieval.model).predicts_labels if job.retrieval else job.ranking is not None
    if needs_label and not events.label and types and types.targets and set(types.targets) != set(types.weights or ()):
        label = Label.model_validate({"column": types.column, "one_of": types.targets})
        job = job.model_copy(update={"events": events.model_copy(update={"label": [label]})})
    return job
