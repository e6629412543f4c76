//! The top of the report: how good the model is, compared with what, on which rows, and what to
//! beware of.

use tabmill_base::text::{duration, number};

use super::html::{list, paragraph, section, tiles};
use crate::Model;

pub fn sections(model: &Model) -> String {
    if model.imported_from().is_some() {
        return paragraph(&format!("A {}.", model.description())) + &model.note_list();
    }
    let best = model.leaderboard().first();
    let scores = best.into_iter().flat_map(|entry| entry.scores.iter());
    let scores = scores.map(|(name, score)| (name.to_owned(), number(score)));
    let time = best.map(|entry| ("trained in".to_owned(), duration(entry.fit_time)));
    let quality = tiles(scores.chain(model.other_headlines()).chain(time)) + &top_decile(model);
    let warnings = match model.notes() {
        [] => paragraph("The checks gave no warnings."),
        notes => list("notes", notes.iter().map(|note| &*note.message)),
    };
    [
        paragraph(&format!("A {}.", model.description())),
        section("How good is it?", &quality),
        section("Compared with what?", &against_constant(model)),
        section("On which rows?", &paragraph(&model.validation_summary())),
        section("Warnings", &warnings),
    ]
    .concat()
}

fn top_decile(model: &Model) -> String {
    let Some(top) = model.manifest.validation.diagnostics.lift.first() else {
        return String::new();
    };
    let what = match model.positive() {
        Some(class) => format!("the rows whose {} is {class}", model.targets()[0]),
        None => format!("the total {}", model.targets()[0]),
    };
    let unit = if model.exposure().is_some() { "exposure" } else { "rows" };
    paragraph(&format!(
        "The tenth of the {unit} with the highest predictions holds {:.0}% of {what}: {:.1} times as much as a random tenth.",
        100.0 * top.gain,
        top.lift
    ))
}

fn against_constant(model: &Model) -> String {
    let constant = model.constant_scores().map(|scores| {
        let scores = scores.iter().map(|(name, score)| format!("{name} {}", number(score)));
        format!(
            "A constant prediction, which uses no feature, has {}.",
            Vec::from_iter(scores).join(", ")
        )
    });
    let gain = model.signal().map(|signal| {
        format!(
            "The model's {} is {:.1}% better than that of a constant, with a 95% interval from {:.1}% to {:.1}%.",
            signal.metric,
            100.0 * signal.skill,
            100.0 * signal.lower,
            100.0 * signal.upper
        )
    });
    constant.into_iter().chain(gain).map(|sentence| paragraph(&sentence)).collect()
}
