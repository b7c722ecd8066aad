//! Reports as one self-contained HTML page, with no script.

use minijinja::Environment;
use minijinja::value::Serde;
use reshardcheck_format::Error;
use reshardcheck_support::text::printable;
use serde_json::{Value, json};

use super::comparison::Comparison;
use super::picture::Tile;
use super::{CaseReport, Picture, Report};

/// The largest width and height of a drawing, and the largest side of one element, in pixels.
const DRAWING: [f64; 2] = [160.0, 240.0];
const ELEMENT: f64 = 28.0;

pub fn to_html(reports: &[Report]) -> Result<String, Error> {
    let context = json!({"comparison": Comparison::of(reports), "backends": reports.iter().map(backend).collect::<Vec<_>>()});
    // The template's name ends in .html, which turns escaping on for every value.
    let page = Environment::new().render_named_str(
        "page.html",
        include_str!("page.html"),
        Serde(&context),
    );
    page.map(|page| printable(&page) + "\n")
        .map_err(|error| Error::Failed(format!("cannot render the page: {error}")))
}

fn backend(report: &Report) -> Value {
    let groups: Vec<Value> = (report.failure_groups().iter())
        .map(|group| json!({"verdict": group.verdict, "heading": group.heading(), "cases": group.cases.iter().map(|case| failure(case)).collect::<Vec<_>>()}))
        .collect();
    json!({"name": report.backend.name, "version": report.backend.version, "label": report.backend.to_string(), "summary": report.summary(), "groups": groups})
}

fn failure(case: &CaseReport) -> Value {
    json!({"id": case.id, "description": case.description, "message": case.message, "diagnosis": case.diagnosis, "picture": case.picture.as_ref().map(drawing)})
}

fn drawing(picture: &Picture) -> Value {
    let scale = [0, 1].map(|axis| (DRAWING[axis] / picture.size[axis].max(1) as f64).min(ELEMENT));
    let pixels = |values: [u64; 2]| {
        [0, 1].map(|axis| {
            (values[axis] as f64 * scale[axis])
                .round()
                .min(DRAWING[axis]) as u64
        })
    };
    let rectangles = |tiles: &[Tile]| -> Vec<Value> {
        let rectangle = |tile: &Tile| {
            let ([y, x], [height, width]) = (
                pixels(tile.offset),
                pixels(tile.extent).map(|len| len.max(2)),
            );
            json!({"x": x, "y": y, "width": width, "height": height, "rank": tile.rank, "colour": tile.rank.unwrap_or(0) % 6, "is_labelled": tile.rank.is_some() && width.min(height) >= 14})
        };
        tiles.iter().map(rectangle).collect()
    };
    let [height, width] = pixels(picture.size);
    json!({"caption": picture.caption(), "width": width, "height": height, "source": rectangles(&picture.source), "target": rectangles(&picture.target), "wrong": rectangles(&picture.wrong)})
}
