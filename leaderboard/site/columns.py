"""Selects the columns of a board's table."""

from leaderboard.boards import Board, Column

MAX_COLUMNS = 9  # that fit a window of 1,280 pixels


def get_selectable_columns(board: Board) -> list[Column]:
    """Return all columns of `board` except those of its smaller row types, or of a type that every row has."""
    types = [name for name in board.largest_types if board.row_count_by_type[name] < board.row_count]
    return [column for column in board.columns if column.type in (None, *types)]


def get_all_columns(board: Board) -> list[Column]:
    """Return the columns of `board` that are visible with "More metrics": the default ones, and then the others."""
    return list(dict.fromkeys(get_default_columns(board) + get_selectable_columns(board)))


def get_default_columns(board: Board) -> list[Column]:
    """Return the columns of `board` that are visible by default: no breakdown, and recall only for retrieval."""
    is_retrieval = "recall" in board.metric
    columns = [
        column
        for column in get_selectable_columns(board)
        if not column.breakdown and (is_retrieval or "recall" not in column.metric)
    ]
    return columns[:MAX_COLUMNS]
