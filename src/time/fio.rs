//! Reads what fio prints under `--output-format=json`.

use serde_json::Value;

use crate::base::units::MIB;

/// The jobs of one group that ran at once, in one direction.
pub struct Flow {
    pub reads: bool,
    pub bytes: f64,
    pub mib_per_s: f64,
    /// The first job's options, over the global ones.
    pub options: Value,
}

pub fn is_in(text: &str) -> bool {
    text.contains("\"fio version\"") && !text.contains("\"format_version\"")
}

/// The flows of each group, of each run in `text`. fio prints its notes around the JSON.
pub fn groups(text: &str) -> Result<Vec<Vec<Flow>>, String> {
    let mut groups = Vec::new();
    let starts = text.match_indices("\"fio version\"").filter_map(|(at, _)| text[..at].rfind('{'));
    // A tool that sorts keys puts the version further in.
    let mut runs: Vec<Value> = serde_json::from_str(text).into_iter().collect();
    if runs.is_empty() {
        let parse = |start: usize| serde_json::Deserializer::from_str(&text[start..]).into_iter().next();
        runs = starts.filter_map(parse).collect::<Result<_, _>>().map_err(|error| error.to_string())?;
    }
    for (index, run) in runs.iter().enumerate() {
        let jobs = run["jobs"].as_array().ok_or("it has no list of jobs")?;
        if let Some(job) = jobs.iter().find(|job| job["error"].as_u64().is_some_and(|error| error != 0)) {
            return Err(format!("the job {} failed with error {}", job["jobname"], job["error"]));
        }
        // --status-interval prints the run so far.
        if index + 1 < runs.len() && jobs.iter().any(|job| job["eta"].as_u64().is_some_and(|eta| eta > 0)) {
            continue;
        }
        for group in jobs.chunk_by(|job, next| job["groupid"] == next["groupid"]) {
            let flows = [flow(run, group, "read")?, flow(run, group, "write")?];
            groups.push(flows.into_iter().flatten().collect());
        }
    }
    Ok(groups)
}

fn flow(run: &Value, group: &[Value], direction: &str) -> Result<Option<Flow>, String> {
    let (mut bytes, mut bytes_per_s, mut first) = (0.0, 0.0, None);
    for job in group.iter().filter(|job| job[direction]["io_bytes"].as_f64() > Some(0.0)) {
        let side = &job[direction];
        // Before fio 3 there is only `bw`, in KiB/s.
        let rate = side["bw_bytes"].as_f64().or(side["bw"].as_f64().map(|rate| rate * 1024.0));
        bytes_per_s += rate.filter(|&rate| rate >= 0.0).ok_or_else(|| format!("{direction}.bw is missing or wrong"))?;
        bytes += side["io_bytes"].as_f64().unwrap_or(0.0);
        first = first.or(Some(job));
    }
    let Some(first) = first else { return Ok(None) };
    let layers = [&run["global options"], &first["job options"]];
    let options = layers.into_iter().filter_map(Value::as_object).flatten().map(|(key, value)| (key, value.clone()));
    Ok(Some(Flow {
        reads: direction == "read",
        bytes,
        mib_per_s: bytes_per_s / MIB as f64,
        options: options.collect(),
    }))
}

/// All that was read and written, over the time that the groups took one after another.
pub fn overall_mib_per_s(text: &str) -> Option<f64> {
    let (mut bytes, mut seconds) = (0.0, 0.0);
    for group in groups(text).ok()?.iter().filter(|group| is_in(text) && !group.is_empty()) {
        let moved: f64 = group.iter().map(|flow| flow.bytes).sum();
        bytes += moved;
        seconds += moved / group.iter().map(|flow| flow.mib_per_s).sum::<f64>();
    }
    (seconds > 0.0).then(|| bytes / seconds)
}
