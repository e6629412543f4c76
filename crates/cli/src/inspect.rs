use serde_json::json;
use tabmill::internal::text::{listed, printable};
use tabmill::internal::{Guests, is_model_file};
use tabmill::{Error, Model, Result, describe};

use crate::arguments::Inspect;
use crate::console::Console;
use crate::layout;
use crate::paths::input;

pub fn run(Inspect { file, roles, read }: Inspect, console: &Console) -> Result<()> {
    if !is_model_file(&file) {
        let roles = roles.role.into_iter().collect();
        let read = read.over(Default::default())?;
        let table = describe(input(&file), &roles, &read, console)?;
        return console.finish(&table.notes, &json!(table), &layout::table(&table));
    }
    if !roles.role.is_empty() || !read.read.is_empty() {
        return Err(Error::parameter("a model is fixed. Give --role and --read only with a table"));
    }
    let model = Model::load_with(&file, Guests::Unopened)?;
    // A stored note is part of what was asked for, so it goes with the result.
    let mut facts =
        vec![("fingerprint", model.fingerprint().to_owned()), ("loss", model.loss().to_owned())];
    facts.extend((!model.classes().is_empty()).then(|| ("classes", listed(model.classes()))));
    facts.extend(model.weight().map(|column| ("weight", column.to_owned())));
    facts.extend(model.baseline().iter().map(|column| ("baseline", column.clone())));
    facts.extend(model.exposure().map(|column| ("exposure", column.to_owned())));
    facts.extend(
        model.monotone().iter().map(|(column, way)| ("monotone", format!("{column}={way}"))),
    );
    let json = model.to_json();
    let is_set =
        |(_, value): &(&String, &serde_json::Value)| !value.is_null() && **value != json!([]);
    let kept = json["read"].as_object().into_iter().flatten().filter(is_set);
    facts.extend(kept.map(|(key, value)| ("read", format!("{key}={value}"))));
    facts.extend(model.plan().iter().map(|placement| ("plan", placement.to_string())));
    facts.extend(model.leaderboard().iter().map(|entry| {
        let settings = entry.params.iter().map(|(name, value)| format!("{name}={value}"));
        let owner =
            if model.leaderboard().len() > 1 { format!("{}: ", entry.name) } else { String::new() };
        ("parameters", owner + &settings.collect::<Vec<_>>().join(" "))
    }));
    facts.extend(model.notes().iter().map(|note| ("note", note.message.clone())));
    let facts: String =
        facts.iter().map(|(name, fact)| format!("{name}: {}\n", printable(fact))).collect();
    let text = [layout::model(&model), layout::schema(model.schema(), &Default::default()), facts]
        .join("\n");
    console.finish(&[], &json, &text)
}
