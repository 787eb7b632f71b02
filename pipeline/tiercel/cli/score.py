"""`tiercel score`."""

from typing import Annotated

import typer

from tiercel.cli.bundles import BundleFolder, scratch_folder
from tiercel.cli.outputs import DatabaseUrl, ExactIds, OutputFile, Replace, TableName, chosen_output


def score(
    folder: BundleFolder,
    file: Annotated[str, typer.Argument(metavar="FILE", help="Raw rows; no label is needed.", show_default=False)],
    output: OutputFile = None,
    features: Annotated[bool, typer.Option("--features", help="Add each feature, as it was before encoding.")] = False,
    database: DatabaseUrl = None,
    table: TableName = None,
    replace: Replace = False,
    exact_ids: ExactIds = False,
) -> None:
    """Write the ranker's score for each row, in the input's order."""
    from tiercel.bundle.contents import Bundle
    from tiercel.recommend.files.batch import score_to_file

    place = chosen_output(output, database, table, replace, exact_ids, folder, [file])
    with scratch_folder() as scratch:
        score_to_file(Bundle(folder), file, place, scratch, features)
