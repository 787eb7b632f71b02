"""`tiercel score`."""

from typing import Annotated

import typer

from tiercel.cli.bundles import BundleFolder, ExactIds, OutputFile, scratch_folder


def score(
    folder: BundleFolder,
    file: Annotated[str, typer.Argument(metavar="FILE", help="Raw rows; no label is needed.", show_default=False)],
    output: OutputFile,
    exact_ids: ExactIds = False,
) -> None:
    """Write the ranker's score for each row, in the input's order."""
    from tiercel.bundle.contents import Bundle
    from tiercel.recommend.files.batch import score_to_file
    from tiercel.recommend.files.outputs import Output, check_output

    check_output(output, folder, [file])
    with scratch_folder() as scratch:
        score_to_file(Bundle(folder), file, Output(output, exact_ids), scratch)
