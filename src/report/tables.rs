//! The tables that answer at a glance.

use itertools::Itertools;
use maud::{Markup, html};

use super::Lead;
use super::chart::number;
use super::subjects::{Collection, Subject, group_of};
use crate::bench::TestResult;
use crate::compare::figures::Unit;
use crate::compare::{CompareBody, Difference, Verdict};
use crate::distinct::distinct;
use crate::units::or_unknown;

/// More tests than this go on in another table, which repeats the layout figures.
const TESTS_A_TABLE: usize = 6;
const RATE_SUFFIX: &str = " MiB/s";
const RATE_UNIT: &str = ", MiB/s";

struct Column {
    title: &'static str,
    unit: Unit,
    value: fn(&Subject) -> Option<f64>,
}

const LAYOUT: [Column; 6] = [
    Column { title: "files fragmented", unit: Unit::Share, value: |subject| subject.files()?.fragmented_share },
    Column { title: "data in those files", unit: Unit::Share, value: |subject| subject.files()?.fragmented_data() },
    Column { title: "fragments a file", unit: Unit::Number, value: |subject| subject.files()?.mean_fragments },
    Column { title: "layout score", unit: Unit::Number, value: |subject| subject.files()?.layout_score },
    Column { title: "free-space score", unit: Unit::Number, value: |subject| subject.free()?.score },
    Column {
        title: "hard-disk speed (estimate)",
        unit: Unit::Share,
        value: |subject| Some(subject.scan()?.disk_estimate.as_ref()?.relative_speed),
    },
];

pub fn lead(lead: &Lead) -> Markup {
    let is_words = |column: usize| {
        let is_figure = |cell: &String| cell.starts_with(|first: char| first.is_ascii_digit() || "+-".contains(first));
        !lead.rows.iter().filter_map(|row| row.get(column)).any(is_figure)
    };
    // With the unit in the header, a table of many rates still fits the page.
    let is_rate =
        |column: usize| lead.rows.iter().filter_map(|row| row.get(column)).any(|cell| cell.ends_with(RATE_SUFFIX));
    let group = |row: &[String]| row.first().map(|label| group_of(label).to_owned());
    let share = |cell: &str| Some(cell.strip_suffix('%')?.parse::<f64>().ok()? / 100.0);
    html! {
        div.scroll { table #summary {
            thead { tr {
                @for (column, title) in lead.header.iter().enumerate() { th.words[is_words(column)] { (title) @if is_rate(column) { (RATE_UNIT) } } }
            } }
            @for rows in lead.rows.chunk_by(|row, next| group(row) == group(next)) { tbody {
                @for row in rows { tr { @for (column, cell) in row.iter().enumerate() {
                    @match share(cell) {
                        Some(share) => (share_cell(share, cell)),
                        None => td.words[is_words(column)] { (cell.trim_end_matches(RATE_SUFFIX)) },
                    }
                } } }
            } }
        } }
        p.note { "Rates are medians, and two may differ by chance: the findings name only the differences that were shown." }
    }
}

/// A row a subject, with its layout beside its timings.
pub fn overview(all: &Collection) -> Markup {
    let is_known = |column: &&Column| all.subjects.iter().any(|subject| (column.value)(subject).is_some());
    let layout: Vec<&Column> = LAYOUT.iter().filter(is_known).collect();
    let tests = distinct(all.subjects.iter().flat_map(Subject::tests).map(TestResult::title));
    html! {
        @if tests.is_empty() && !layout.is_empty() { (overview_table(all, &layout, &[])) }
        @for tests in tests.chunks(tests.len().div_ceil(tests.len().div_ceil(TESTS_A_TABLE).max(1)).max(1)) {
            (overview_table(all, &layout, tests))
        }
        p.note {
            @if !layout.is_empty() {
                "A layout score of 1 is contiguous, and a free-space score of 0 is long runs. "
                "Hard-disk speed is a model's estimate for reading every file, against one contiguous read. "
            }
            @if !tests.is_empty() {
                "Rates are medians. A change from the baseline is given only where the Mann-Whitney test shows one (p < 0.05). "
                "Virtual disks and SSDs hide seek costs, so read timings beside layout figures"
                @if layout.is_empty() { ": add a result of fsage frag with the same label" }
                "."
            }
        }
    }
}

fn overview_table(all: &Collection, layout: &[&Column], tests: &[String]) -> Markup {
    html! {
        div.scroll { table.overview {
            thead { tr {
                th { "result" }
                @for column in layout { th { (column.title) } }
                @for title in tests { th { (title) (RATE_UNIT) } }
            } }
            @for group in all.groups() { tbody { @for subject in group { tr {
                th { (subject.name) }
                @for column in layout { (layout_cell(column.unit, (column.value)(subject))) }
                @for title in tests { (rate_cell(group, subject, title)) }
            } } } }
        } }
    }
}

fn share_cell(share: f64, text: &str) -> Markup {
    html! { td { (text) span.bar style={ "--share:" ((share.clamp(0.0, 1.0) * 100.0).round()) "%" } {} } }
}

fn layout_cell(unit: Unit, value: Option<f64>) -> Markup {
    html! {
        @match value {
            Some(share) if unit == Unit::Share => (share_cell(share, &unit.format(share))),
            Some(value) => td { (unit.format(value)) },
            None => td title="not measured" { "–" },
        }
    }
}

fn rate_cell(group: &[Subject], subject: &Subject, title: &str) -> Markup {
    let Some(test) = subject.test(title) else { return html! { td title="not measured" { "–" } } };
    let mut measured = group.iter().filter_map(|other| other.test(title));
    let baseline = measured.next().filter(|_| measured.next().is_some());
    html! {
        td {
            (number(test.median_mib_per_s))
            @if !test.warnings.is_empty() { a href="#warnings" title=(test.warnings.iter().join(", ")) { "*" } }
            @match baseline {
                Some(baseline) if std::ptr::eq(baseline, test) => small { "baseline" },
                Some(baseline) => (change(&Difference::between(&baseline.mib_per_s, &test.mib_per_s))),
                None => {}
            }
        }
    }
}

fn change(difference: &Difference) -> Markup {
    html! {
        @match difference.claim() {
            Some(claim) => small.shown { (claim) },
            None if difference.verdict == Verdict::TooFewRepeats => small { "too few repeats" },
            None => small { "no change shown" },
        }
    }
}

/// A saved result of `compare`.
pub fn comparison(body: &CompareBody) -> Markup {
    let p_value = |p: Option<f64>| or_unknown(p, |p| if p < 0.001 { "< 0.001".to_owned() } else { number(p) });
    html! {
        @if !body.comparisons.is_empty() {
            div.scroll { table {
                thead { tr {
                    th { "result" } th.words { "test" } th { (body.comparisons[0].baseline) ", MiB/s" } th { "result, MiB/s" } th { "ratio" }
                    th { "95% interval" } th { "Mann-Whitney p" } th { "Wilcoxon p" } th { "verdict" }
                } }
                tbody { @for one in &body.comparisons {
                    @let difference = &one.difference;
                    tr {
                        th { (one.other) }
                        td.words { (one.title()) }
                        @for median in difference.median_mib_per_s { td { (or_unknown(median, number)) } }
                        td { (or_unknown(difference.ratio, number)) }
                        td { (or_unknown(difference.ratio_ci95, |ends| ends.map(number).join(" to "))) }
                        td { (p_value(difference.mann_whitney_p)) }
                        td { (p_value(difference.wilcoxon_p)) }
                        td { (change(difference)) }
                    }
                } }
            } }
        }
        @if !body.figures.is_empty() {
            details open[body.comparisons.is_empty()] { summary { "Figures side by side" } div.scroll { table {
                thead { tr { th { "figure" } @for name in &body.options.results { th { (name) } } } }
                tbody { @for figure in &body.figures { tr {
                    th { (figure.title) }
                    @for &value in &figure.values { td { (or_unknown(value, |value| figure.unit.format(value))) } }
                } } }
            } } }
        }
    }
}
