//! Reads fraggy's table of files by their number of fragments, which `frag --format csv` also prints.

use anyhow::Result;
use serde_json::json;

use crate::result::{Env, RunResult, Saved};

pub const PROGRAM: &str = "fraggy";
const COLUMNS: [&str; 2] = ["fragments", "amount"];
const DELIMITERS: [u8; 5] = *b",;\t| ";

struct Shape {
    delimiter: u8,
    /// Where each of `COLUMNS` is.
    columns: [usize; 2],
    width: usize,
}

fn cells(line: &str, delimiter: u8) -> Vec<String> {
    let mut reader = csv::ReaderBuilder::new().has_headers(false).delimiter(delimiter).from_reader(line.as_bytes());
    let record = reader.records().next().and_then(Result::ok).unwrap_or_default();
    let cells = record.iter().map(|cell| cell.trim().trim_matches(['"', '\'']).trim().to_lowercase());
    cells.filter(|cell| delimiter != b' ' || !cell.is_empty()).collect()
}

impl Shape {
    fn of_header(line: &str) -> Option<Self> {
        if !line.to_lowercase().contains(COLUMNS[0]) {
            return None;
        }
        DELIMITERS.into_iter().find_map(|delimiter| {
            let titles = cells(line, delimiter);
            let [fragments, amount] = COLUMNS.map(|column| titles.iter().position(|title| title == column));
            Some(Self { delimiter, columns: [fragments?, amount?], width: titles.len() })
        })
    }

    /// A row's fragments and files. `None` for a line that holds neither.
    fn row(&self, line: &str) -> Result<Option<[u64; 2]>, String> {
        let cells = cells(line, self.delimiter);
        let Some(first) = cells.iter().find(|cell| !cell.is_empty()) else { return Ok(None) };
        // A spreadsheet's #DIV/0! is no comment.
        let is_comment = first.starts_with(['#', '`']) && !cells.iter().any(|cell| whole_number(cell).is_some());
        if is_comment || first.starts_with("total") || Self::of_header(line).is_some() {
            return Ok(None);
        }
        if cells.iter().skip(self.width).any(|cell| !cell.is_empty()) {
            return Err("it has more cells than the header".to_owned());
        }
        let [fragments, amount] = self.columns.map(|column| {
            let cell = cells.get(column).map_or("", String::as_str);
            whole_number(cell).ok_or_else(|| format!("'{cell:.40}' is not a count in plain digits, such as 1200"))
        });
        Ok(Some([fragments?, amount?]))
    }
}

/// Takes `1200`, `1,200`, `1 200`, `1200.00` and R's `1e+05`. `1.200` could be either of two numbers.
fn whole_number(cell: &str) -> Option<u64> {
    let cell = [".0", ".00", ",0", ",00"].iter().find_map(|zeros| cell.strip_suffix(zeros)).unwrap_or(cell);
    if cell.contains('e') {
        return cell.parse().ok().filter(|n: &f64| n.fract() == 0.0 && (0.0..1e18).contains(n)).map(|n| n as u64);
    }
    let groups: Vec<&str> = cell.split([',', ' ', '\'', '’']).collect();
    let is_grouped = (1..=3).contains(&groups[0].len()) && groups[1..].iter().all(|group| group.len() == 3);
    (groups.len() == 1 || is_grouped).then(|| groups.concat().parse().ok())?
}

pub fn read(name: &str, text: &str) -> Result<Saved> {
    let mut lines = (1..).zip(text.lines());
    let Some(shape) = lines.find_map(|(_, line)| Shape::of_header(line)) else {
        refuse!("{name} is not an fsage result, an IOR summary in JSON, or a table with the header fragments,amount");
    };
    let mut rows = Vec::new();
    for (number, line) in lines {
        rows.extend(shape.row(line).map_err(|cause| bad_input!("{name}, line {number}: {cause}"))?);
    }
    // A file of no fragments is empty and has no layout, so `frag` would not count it either.
    rows.retain(|&[fragments, files]| fragments > 0 && files > 0);
    let Some(most) = rows.iter().map(|&[fragments, _]| fragments).max() else {
        refuse!("{name} lists no files with fragments");
    };
    let files_over =
        |least: u64| rows.iter().filter(|row| row[0] > least).map(|row| row[1]).fold(0, u64::saturating_add);
    let fragments = rows.iter().map(|&[fragments, files]| fragments.saturating_mul(files)).fold(0, u64::saturating_add);
    let counts: Vec<_> =
        rows.iter().map(|[fragments, files]| json!({"fragments": fragments, "files": files})).collect();
    let files = json!({
        "count": files_over(0),
        "fragmented": files_over(1),
        "fragmented_share": files_over(1) as f64 / files_over(0) as f64,
        "fragments": fragments,
        "mean_fragments": fragments as f64 / files_over(0) as f64,
        "max_fragments": most,
        "over_5_fragments": files_over(5),
        "over_10_fragments": files_over(10),
        "fragment_counts": counts,
    });
    Saved::imported(name, PROGRAM, &RunResult::new("frag", Env::default(), json!({"files": files, "complete": true})))
}
