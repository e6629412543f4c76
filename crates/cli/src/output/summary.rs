//! The few lines that `fit` prints unless it is verbose.

use std::path::Path;

use tabmill::internal::text::{count, duration, number, printable};
use tabmill::{Model, Note, Scores};

use super::text::grid;
use crate::paths::is_dash;

/// The codes of the notes that only say how the engine worked, and ask nothing of the user.
const INFORMATION: [&str; 7] = [
    "bins_on_disk",
    "float64_used",
    "jitter",
    "levels_pooled",
    "outputs_unranked",
    "read_as_text",
    "text_read_as_numbers",
];

pub fn warnings(model: &Model) -> Vec<Note> {
    model.notes().iter().filter(|note| !INFORMATION.contains(&&*note.code)).cloned().collect()
}

pub fn text(model: &Model, table: &Path) -> String {
    let source = if is_dash(table) { "standard input".into() } else { table.to_string_lossy() };
    let rows = count(model.rows() as usize, "row");
    let features = count(model.schema().features().count(), "feature");
    let about = [
        ("Data:", format!("{rows} and {features} from {source}")),
        ("Task:", task(model)),
        ("Model:", learners(model)),
    ];
    let about = grid(about.map(|(name, text)| vec![name.to_owned(), text]));
    format!("{about}\n{}{}\n", scores(model), printable(&model.validation_summary()))
}

fn task(model: &Model) -> String {
    let detail = match (model.positive(), model.classes().len()) {
        (Some(class), _) => format!("positive class {class}"),
        (None, 0) => format!("loss {}", model.loss()),
        (None, classes) => count(classes, "class"),
    };
    format!("{}, predicting {} ({detail})", model.task(), model.targets().join(", "))
}

/// The families that have a weight in the model, and where and for how long they trained.
fn learners(model: &Model) -> String {
    let Some((first, trials)) = model.leaderboard().split_first() else { return String::new() };
    let mut families = Vec::new();
    for entry in trials.iter().filter(|entry| entry.weight > 0.0 && entry.family != "ensemble") {
        if !families.contains(&&*entry.family) {
            families.push(&*entry.family);
        }
    }
    let name = match &families[..] {
        [family] if first.family == "ensemble" => (*family).to_owned(),
        [_, ..] if first.family == "ensemble" => format!("ensemble of {}", families.join(", ")),
        _ => first.family.clone(),
    };
    let mut devices = Vec::from_iter(model.plan().iter().map(|placement| &*placement.device));
    devices.sort_unstable();
    devices.dedup();
    // With sub-models, the first entry of each kind of rows has the time of all its learners.
    let mut kinds = Vec::new();
    let firsts = model.leaderboard().iter().filter(|entry| {
        let is_new = !kinds.contains(&entry.rows);
        kinds.push(entry.rows);
        is_new
    });
    let seconds = firsts.map(|entry| entry.fit_time).sum();
    format!("{name}, trained in {} on {}", duration(seconds), devices.join(" and "))
}

/// The model's held-out scores above those of a constant prediction. Empty if there are none.
fn scores(model: &Model) -> String {
    let Some(entry) = model.leaderboard().first().filter(|entry| entry.scored_on.is_some()) else {
        return String::new();
    };
    let line = |name: &str, scores: &Scores| {
        let values = entry.scores.iter().map(|(metric, _)| number(scores.get(metric)));
        [name.to_owned()].into_iter().chain(values).collect()
    };
    let header = [""].into_iter().chain(entry.scores.iter().map(|(metric, _)| metric));
    let baseline = model.constant_scores().map(|scores| line("constant baseline", scores));
    let lines = [header.map(String::from).collect(), line("model", &entry.scores)];
    grid(lines.into_iter().chain(baseline)) + "\n"
}
