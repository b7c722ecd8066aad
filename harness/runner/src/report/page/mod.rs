//! The results page and its Markdown summary.
