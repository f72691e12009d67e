//! A run arranged for a reader: its cells, the rows that they make, and the rows worth comparing.

mod cells;
mod contrasts;
mod rows;

pub(super) use cells::{CellView, Group, RunView, differing, facets, group_by};
pub(super) use contrasts::{ComparedFigure, Contrast, contrasts};
pub(super) use rows::{FAULT_COLUMN, SettingRow, row_groups};
