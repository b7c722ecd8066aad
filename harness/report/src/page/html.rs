//! Renders reports as one HTML file that needs no other.

use minijinja::Environment;
use minijinja::value::Serde;
use reshardcheck_support::text::printable;
use serde::Serialize;

use super::data::PageData;
use super::notes::LibraryNotes;
use super::overview::Overview;
use super::summary::RunSummary;
use crate::Report;

#[derive(Serialize)]
struct PageContext<'a> {
    #[serde(flatten)]
    overview: &'a Overview<'a>,
    data: String,
    style: &'static str,
    script: &'static str,
}

pub fn to_html(reports: &[Report], notes: &LibraryNotes) -> String {
    let summaries = RunSummary::of_all(reports, notes);
    let overview = Overview::of(reports, &summaries);
    let data = serde_json::to_string(&PageData::of(&summaries, &overview))
        .expect("the page's data has only text for keys");
    let context = PageContext {
        overview: &overview,
        // Without a `<`, nothing in it can end its script element.
        data: data.replace('<', "\\u003c"),
        style: include_str!("page.css"),
        script: include_str!("page.js"),
    };
    // The template's name ends in .html, which turns escaping on for every value.
    let page = Environment::new()
        .render_named_str("page.html", include_str!("page.html"), Serde(&context))
        .expect("the template fits its context");
    printable(&page.replace("\r\n", "\n")) + "\n"
}
