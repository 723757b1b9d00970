"""--append: from a job on all the inputs to one on those that the dataset lacks."""

from dataclasses import replace

from shardtool._core.errors import UsageError
from shardtool._core.storage import Place
from shardtool._dataset.identity import option_marks
from shardtool._dataset.manifest import Manifest
from shardtool._pipeline.job import Job
from shardtool._sources.discovery.inputs import Inputs
from shardtool._sources.held import MOST_UNASKED, leave_out_held
from shardtool._steps import steps_for
from shardtool._steps.earlier import Earlier


def options_of(job: Job) -> dict[str, str]:
    if job.base:
        return job.base.manifest.options
    files = {type(step).__name__: step.fingerprint for step in job.steps if step.fingerprint}
    return option_marks(job.spec, {f"--{name.lower()}'s files": own for name, own in files.items()})


def continued(job: Job, inputs: Inputs, old: Manifest, folder: Place) -> tuple[Job, str, list[str]]:
    """The job, the dataset's next record of inputs, and notices. `inputs` keeps only new files."""
    if old.inputs is None:
        why = "Release 0.1 did not record them"
        if old.options:
            why = (
                f"They are not recorded with --limit, or past {MOST_UNASKED:,} files without "
                "--append"
            )
        raise UsageError(
            f"{folder} does not say which inputs it holds, so an append could add rows twice. "
            f"{why}. Make it again in an empty folder, with --append."
        )
    options = options_of(job)
    if other := [
        flag for flag in options | old.options if options.get(flag) != old.options.get(flag)
    ]:
        raise UsageError(
            f"{folder} was made with other options: {', '.join(other)}. Append with those of its "
            "first run, or use --overwrite in place of --append to make it again."
        )
    count = len(inputs.files)
    record, notices = leave_out_held(inputs, old.inputs, folder)
    if job.spec.reading.zip and 0 < len(inputs.files) < count:
        raise UsageError(f"--zip: {folder} holds some of these files. Name only the new ones.")
    base = Earlier(job.output, job.storage_options, old)
    steps = steps_for(job.spec, job.storage_options, base)
    return replace(job, steps=steps, base=base), record, notices
