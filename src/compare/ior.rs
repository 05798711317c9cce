//! Reads what IOR prints under `-O summaryFormat=JSON`.

use anyhow::Result;
use serde_json::{Value, json};

use crate::bench::{Test, TestResult};
use crate::result::{Code, Env, RunResult, Saved, Warnings};

/// Stands in the place of `options`, whose keys are fsage's.
pub const PARAMETERS: &str = "ior_parameters";
/// Parameters that name a run and do not shape it.
const INCIDENTAL: [&str; 5] = ["testID", "refnum", "platform", "testFileName", "verbose"];

/// The text from the summary's first line on. MPI and IOR itself may print warnings above it.
pub fn find_summary(text: &str) -> Option<&str> {
    let start = if text.trim_start().starts_with('{') { 0 } else { text.find("\n{")? };
    Some(&text[start..]).filter(|json| json.contains("\"Began\"") && !json.contains("\"format_version\""))
}

/// IOR prints its log into the summary, and version 4.0 under `-v` closes a list that it never opened.
fn mended(text: &str) -> String {
    let is_json = |line: &&str| {
        let mut letters = line.trim_start_matches([' ', '\t', '[', ']', '{', '}', ',']).chars();
        letters.next().is_none_or(|first| first == '"')
    };
    let (mut json, mut open, mut in_text, mut is_escaped) = (String::new(), Vec::new(), false, false);
    for line in text.lines().filter(is_json) {
        for letter in line.chars() {
            match letter {
                _ if in_text => (in_text, is_escaped) = (is_escaped || letter != '"', !is_escaped && letter == '\\'),
                '"' => in_text = true,
                '[' | '{' => open.push(letter),
                ']' if open.last() != Some(&'[') => continue,
                ']' | '}' => _ = open.pop(),
                _ => {}
            }
            json.push(letter);
        }
        json.push('\n');
    }
    json
}

pub fn read(name: &str, text: &str) -> Result<Saved> {
    let first_value =
        |text: &str| serde_json::Deserializer::from_str(text).into_iter::<Value>().next().unwrap_or(Ok(Value::Null));
    let json = first_value(text).or_else(|_| first_value(&mended(text)));
    let json = json.map_err(|error| bad_input!("{name} is a damaged IOR summary: {error}"))?;
    // "Linux node7"
    let host = json["Machine"].as_str().and_then(|machine| machine.split_whitespace().nth(1)).map(str::to_owned);
    let (mut tests, mut warnings): (Vec<TestResult>, _) = (Vec::new(), Warnings::default());
    for run in json["tests"].as_array().into_iter().flatten() {
        for test in
            tests_of(run).map_err(|key| bad_input!("{name} is a damaged IOR summary: {key} is missing or wrong"))?
        {
            if tests.iter().any(|known| known.is_same_test(&test)) {
                let message = format!("it has more than one run of {}, and only the first is compared", test.title());
                warnings.add(Code::TestRepeated, message);
            } else {
                tests.push(test);
            }
        }
    }
    let mut parameters = json["tests"][0]["Parameters"].as_object().cloned().unwrap_or_default();
    parameters.retain(|key, _| !INCIDENTAL.contains(&key.as_str()));
    // Not every version lists O_DIRECT among its parameters.
    if let Some(words) = json["Command line"].as_str() {
        let is_direct = words.split_whitespace().any(|word| word == "-B" || word.starts_with("--posix.odirect"));
        let is_stated = parameters.get("useO_DIRECT").and_then(number).is_some_and(|value| value != 0.0);
        parameters.insert("odirect".to_owned(), (is_direct || is_stated).into());
    }
    let result =
        RunResult::new("bench", Env { host, ..Env::default() }, json!({"tests": tests, PARAMETERS: parameters}));
    Saved::imported(name, "IOR", &RunResult { warnings, ..result })
}

/// Some versions of IOR quote their numbers.
fn number(json: &Value) -> Option<f64> {
    json.as_f64().or_else(|| json.as_str()?.trim().parse().ok()).filter(|number: &f64| number.is_finite())
}

/// Fails with the key at fault.
fn tests_of(run: &Value) -> Result<Vec<TestResult>, &'static str> {
    let parameters = &run["Parameters"];
    let positive = |json: &Value, key: &'static str| number(&json[key]).filter(|&value| value >= 1.0).ok_or(key);
    let is_set = |key: &str| number(&parameters[key]).is_some_and(|value| value != 0.0);
    // As in fsage, the size is that of one file.
    let sharers = if is_set("filePerProc") { 1.0 } else { positive(&run["Options"], "tasks")? };
    let size = positive(parameters, "blockSize")? * positive(parameters, "segmentCount")? * sharers;
    let block = positive(parameters, "transferSize")? as u64;
    // Older versions put each repeat's rows in a list of their own.
    let rows: Vec<&Value> = (run["Results"].as_array().ok_or("Results")?.iter())
        .flat_map(|entry| entry.as_array().map_or(std::slice::from_ref(entry), Vec::as_slice))
        .collect();
    if !rows.iter().all(|row| matches!(row["access"].as_str(), Some("write" | "read" | "remove"))) {
        return Err("access");
    }
    let mut tests = Vec::new();
    for (access, in_order, at_random) in
        [("write", Test::Write, Test::RandomWrite), ("read", Test::Read, Test::RandomRead)]
    {
        let rates = rows.iter().filter(|row| row["access"] == access).map(|row| number(&row["bwMiB"]).ok_or("bwMiB"));
        let mib_per_s = rates.collect::<Result<Vec<_>, _>>()?;
        let test = if is_set("randomOffset") { at_random } else { in_order };
        tests
            .extend(TestResult { test, size: Some(size as u64), block, ..TestResult::default() }.with_rates(mib_per_s));
    }
    Ok(tests)
}
