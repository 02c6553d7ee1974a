"""The roles that columns play, and the names by which they are known."""

from vqa.datasets.evidence_columns import EVIDENCE_ROLES
from vqa.datasets.files.record_shapes import TURN_FIELDS
from vqa.datasets.read_options import ReadOptions

# The column names that each role has without --column. The first that a sheet has is used.
COLUMN_NAMES = {
    "question": ("question", "q", "questions", "query", "question_text"),
    "video": (
        "video",
        "video_id",
        "videoid",
        "vid_name",
        "video_name",
        "gif_name",
        "vid",
        "vid_id",
        "video_file",
        "video_path",
        "clip",
        "clip_id",
        "clip_name",
        "file",
        "filename",
        "file_name",
        "path",
        "videos",
        "video_filename",
    ),
    "answer": (
        "answer",
        "answers",
        "correct_answer",
        "answer_idx",
        "label",
        "correct",
        "gt_answer",
        "ground_truth",
    ),
    "split": ("split", "set", "subset", "partition"),
    "options": ("options", "choices", "candidates"),
    "type": ("type", "question_type", "category", "qtype"),
    "id": ("question_id", "qid", "id"),
    "folder": (),  # See `_find_folder_column`.
    "turns": TURN_FIELDS,
}
# Each of these roles is `answer`, and also says how the answer points to an option.
ANSWER_NOTATIONS = {
    "answer_text": "as text",
    "answer_letter": "as letters",
    "answer_label": "as labels",
    "answer_from_0": "from 0",
    "answer_from_1": "from 1",
}
LIST_ROLES = ("answers", "options", "wrong")  # They take several columns, with commas between.
ROLES = (
    *COLUMN_NAMES,
    "answers",
    "wrong",
    "start",
    "end",
    "duration",
    "span",
    "fps",
    *EVIDENCE_ROLES,
    *ANSWER_NOTATIONS,
)


def accepted_names(role: str, reading: ReadOptions) -> set[str]:
    """Return the names that a role's column may have: the usual ones, and any from --column."""
    names = set(COLUMN_NAMES[role])
    if mapped_name := reading.columns.get(role):
        names.add(mapped_name)
    return names
