//! Saved results as one HTML page that loads nothing from outside and runs no script.

mod aging;
mod chart;
mod context;
mod findings;
mod layout;
mod subjects;
mod tables;
mod timing;

use anyhow::Result;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::result::{Figure, Saved, Values};
use findings::Findings;
use subjects::{Collection, Subject};

/// The browser itself then refuses any request, whatever a result holds.
const POLICY: &str = "default-src 'none'; img-src data:; style-src 'unsafe-inline'";
/// Findings after these are folded away.
const FINDINGS_IN_VIEW: usize = 8;

/// A study's own sentences and summary table, shown first.
#[derive(Clone, Debug, Default)]
pub struct Lead {
    pub findings: Vec<String>,
    pub columns: Vec<Figure>,
    /// Each with its label.
    pub rows: Vec<(String, Values)>,
}

/// Each result comes with a name, for when it has no label.
pub fn page(title: &str, results: &[(String, Saved)], lead: Option<&Lead>) -> Result<String> {
    let all = Collection::read(results)?;
    // A study has chosen its own baselines, and a second opinion could only contradict it.
    let findings = match lead {
        Some(lead) => Findings { sentences: lead.findings.clone(), ..Findings::default() },
        None => Findings::of(&all),
    };
    let (in_view, folded) = findings.sentences.split_at(findings.sentences.len().min(FINDINGS_IN_VIEW));
    let warnings = context::warnings(&all, &findings.doubts);
    let everyone: Vec<&Subject> = all.subjects.iter().collect();
    let body = html! {
        h1 { (title) }
        section #findings {
            h2 { "Findings" }
            ul.findings { @for sentence in in_view { li { (sentence) } } }
            @if !folded.is_empty() {
                details {
                    summary { "More findings (" (folded.len()) ")" }
                    ul.findings { @for sentence in folded { li { (sentence) } } }
                }
            }
            @if !warnings.is_empty() {
                p.caution { "Read the " a href="#warnings" { "warnings" } " before you quote these figures." }
            }
            (lead.filter(|lead| !lead.rows.is_empty()).map_or_else(|| tables::overview(&all), tables::lead))
        }
        section #environment { h2 { "Environment" } (context::environment(&all)) }
        @if !warnings.is_empty() { section #warnings { h2 { "Warnings" } @for warning in &warnings { (warning) } } }
        (section("Throughput", timing::throughput(&everyone)))
        @for (name, comparison) in &all.comparisons {
            section {
                h2 { "Comparison: " (name) }
                (tables::comparison(&comparison.body))
                (charts(timing::ratios(&comparison.body)))
            }
        }
        @match &all.panels()[..] {
            [(_, subjects)] => (panel(subjects)),
            panels => @for (index, (name, subjects)) in panels.iter().enumerate() {
                details.panel open[index == 0] { summary { "Charts: " (name) } (panel(subjects)) }
            },
        }
        footer { "Made by fsage " (env!("CARGO_PKG_VERSION")) "." }
    };
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) }
                link rel="icon" href="data:,";
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body { (body) }
        }
    };
    Ok(page.into_string() + "\n")
}

/// The charts that overlay up to eight subjects.
fn panel(subjects: &[&Subject]) -> Markup {
    html! {
        (section("Layout", layout::charts(subjects)))
        (section("Aging", aging::charts(subjects)))
        (section("Seeks and latency", timing::seeks_and_latency(subjects)))
    }
}

fn section(title: &str, figures: Vec<Markup>) -> Markup {
    html! { @if !figures.is_empty() { section { h2 { (title) } (charts(figures)) } } }
}

fn charts(figures: impl IntoIterator<Item = Markup>) -> Markup {
    html! { div.charts { @for figure in figures { (figure) } } }
}
