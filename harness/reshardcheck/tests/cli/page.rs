//! The results page and the Markdown table.
