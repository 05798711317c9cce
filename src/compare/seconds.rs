//! Times that other programs took, as a result of `time`: hyperfine's JSON, and a table with a column of seconds.

use anyhow::Result;
use serde_json::{Value, json};

use crate::base::sheet::{Sheet, loose_cells};
use crate::result::{Env, RunResult, Saved};
use crate::time::TargetResult;

const COLUMN: &str = "seconds";
/// A row that starts with one of these sums the others up.
const SUMMARIES: [&str; 6] = ["total", "sum", "mean", "average", "median", "subtotal"];

fn imported(name: &str, program: &'static str, targets: &[TargetResult]) -> Result<Saved> {
    Saved::imported(name, program, &RunResult::new("time", Env::default(), json!({"targets": targets})))
}

/// `None` if the text is not hyperfine's.
pub fn read_hyperfine(name: &str, text: &str) -> Option<Result<Saved>> {
    if !text.contains("\"results\"") || text.contains("\"format_version\"") {
        return None;
    }
    let json: Value = serde_json::from_str(text).ok()?;
    let target = |result: &Value| {
        let label = result["command"].as_str()?.to_owned();
        let seconds = result["times"].as_array()?.iter().map(Value::as_f64).collect::<Option<_>>()?;
        Some(TargetResult { label, seconds, ..TargetResult::default() })
    };
    Some(match json["results"].as_array()?.iter().map(target).collect::<Option<Vec<_>>>() {
        Some(targets) => imported(name, "hyperfine", &targets),
        None => Err(bad_input!("{name} is a damaged export of hyperfine: a result lacks its command or its times")),
    })
}

/// `None` if no line names the column, and the first is no number. A column `label` parts the rows into targets.
pub fn read_table(name: &str, text: &str) -> Option<Result<Saved>> {
    let lines: Vec<(usize, &str)> = (1..).zip(text.lines()).filter(|(_, line)| !line.starts_with("# ")).collect();
    // A title above the table may hold the word too.
    let header = lines.iter().rposition(|(_, line)| Sheet::from_header(line.as_bytes(), [COLUMN]).is_some());
    let first_header = lines.iter().position(|(_, line)| Some(*line) == header.map(|header| lines[header].1));
    let (header, rows) = match first_header {
        Some(header) => (lines[header].1, &lines[header + 1..]),
        None => {
            let first = lines.iter().map(|(_, line)| line.trim()).find(|line| !line.is_empty())?;
            seconds_in(first.trim_matches('"')).ok()?;
            (COLUMN, &lines[..])
        }
    };
    Some(
        targets_in(header, rows)
            .map_err(|cause| bad_input!("{name}{cause}"))
            .and_then(|all| imported(name, "a table", &all)),
    )
}

fn targets_in(header: &str, rows: &[(usize, &str)]) -> Result<Vec<TargetResult>, String> {
    let column = |name: &str| Sheet::from_header(header.as_bytes(), [name]);
    if column("mib_per_s").is_some() {
        return Err(" is bench's table, which mixes its tests: give the JSON that --out saves".to_owned());
    }
    let (mut times, mut labels, mut targets) = (column(COLUMN), column("label"), Vec::<TargetResult>::new());
    for &(number, line) in rows {
        let cells = loose_cells(line);
        let is_summary = |cell: &String| SUMMARIES.contains(&cell.trim_end_matches(':').to_lowercase().as_str());
        if line == header || cells.first().is_none_or(is_summary) {
            continue;
        }
        let cell = |sheet: &mut Option<Sheet<1>>| {
            let Some(row) = sheet.as_mut().map(|sheet| sheet.row(line.as_bytes())) else { return Ok(String::new()) };
            if row.is_too_wide {
                return Err(format!(", line {number}: it has more cells than the header"));
            }
            Ok(String::from_utf8_lossy(row.cells[0].unwrap_or_default()).into_owned())
        };
        let seconds = seconds_in(&cell(&mut times)?).map_err(|cause| format!(", line {number}: {cause}"))?;
        let label = cell(&mut labels)?;
        match targets.iter_mut().find(|target| target.label == label) {
            Some(target) => target.seconds.push(seconds),
            None => targets.push(TargetResult { label, seconds: vec![seconds], ..TargetResult::default() }),
        }
    }
    Ok(targets)
}

/// Takes a decimal comma, unless it could part thousands.
fn seconds_in(cell: &str) -> Result<f64, String> {
    let is_ambiguous = |(whole, rest): (&str, &str)| rest.len() == 3 && whole != "0" && whole.len() <= 3;
    if cell.split_once(',').is_some_and(is_ambiguous) {
        return Err(format!("'{cell:.40}' could be either of two numbers: write it with a decimal point"));
    }
    let seconds = cell.replacen(',', ".", 1).parse::<f64>().ok().filter(|seconds| (0.0..1e15).contains(seconds));
    seconds.ok_or_else(|| format!("'{cell:.40}' is not a number of seconds, such as 1.25"))
}
