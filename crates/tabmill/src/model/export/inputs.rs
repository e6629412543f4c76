//! The inputs of an exported graph, and their encoding as features.

use std::collections::HashSet;

use tabmill_auto::{export_local_time, export_text};
use tabmill_learn::onnx::{Attribute, DataType, Graph, Source, ValueId};
use tabmill_table::{ColumnSchema, Encoded, Levels, Origin, Role, Value};

use crate::{ExportOptions, Model};

/// A graph that has only encoded its inputs.
pub(super) struct EncodedInputs {
    pub graph: Graph,
    pub features: Vec<ValueId>,
    /// The columns of the baseline, or the exposure.
    pub offsets: Vec<ValueId>,
}

fn input_type(column: &ColumnSchema) -> DataType {
    match column.role {
        Role::Text => DataType::Int32,
        _ if column.has_labels() => DataType::String,
        _ => DataType::Double,
    }
}

/// Whether a column has an input for each row's offset from UTC. It needs one if training had local
/// times, but not their zone.
fn has_own_offsets(column: &ColumnSchema, options: &ExportOptions) -> bool {
    let clock = column.clock.as_ref().filter(|_| column.role == Role::Datetime);
    clock.is_some_and(|clock| match options.with_utc_offsets {
        true => clock.has_zone(),
        false => clock.time_zone().is_none() && clock.offsets.iter().any(|&offset| offset != 0),
    })
}

impl Model {
    /// Starts a graph. Its inputs are the features, the baseline or exposure, and any offsets from
    /// UTC.
    pub(super) fn encoded_inputs(&self, options: &ExportOptions) -> EncodedInputs {
        let columns: Vec<_> = self.schema().features().collect();
        let mut inputs =
            Vec::from_iter(columns.iter().map(|column| (column.name.clone(), input_type(column))));
        inputs.extend(self.offset_columns().iter().map(|name| (name.clone(), DataType::Double)));
        let table_columns = inputs.len();
        for column in columns.iter().filter(|column| has_own_offsets(column, options)) {
            let mut name = format!("{}_utc_offset", column.name);
            while inputs.iter().any(|(taken, _)| *taken == name) {
                name.push('_');
            }
            inputs.push((name, DataType::Double));
        }
        let (graph, values) =
            Graph::new(&Vec::from_iter(inputs.iter().map(|(name, kind)| (&**name, *kind))));
        let mut utc_offsets = values[table_columns..].iter().copied();
        let mut features = Vec::new();
        for (column, &input) in columns.iter().zip(&values) {
            let feature = encode_feature(&graph, column, input);
            let own_offset = has_own_offsets(column, options).then(|| utc_offsets.next()).flatten();
            if let Some(local) = export_local_time(&graph, column, feature, own_offset) {
                graph.set_source(feature, Source::Time { local });
            }
            features.push(feature);
        }
        EncodedInputs { graph, features, offsets: values[columns.len()..table_columns].to_vec() }
    }
}

/// A level with a stray space or in another case. These are listed because no operator of this opset
/// trims a string, and the one that changes case depends on the machine's locale.
fn usual_spellings(level: &str) -> [String; 6] {
    let capitalized = |word: &str| {
        let (first, rest) = word.split_at(word.chars().next().map_or(0, char::len_utf8));
        first.to_uppercase() + &rest.to_lowercase()
    };
    [
        format!("{level} "),
        format!(" {level}"),
        level.to_lowercase(),
        level.to_uppercase(),
        capitalized(level),
        level.split_inclusive(|c: char| !c.is_alphanumeric()).map(capitalized).collect(),
    ]
}

/// Encodes one input as the model's encoder does: a level becomes its index, or NaN if unseen.
fn encode_feature(graph: &Graph, column: &ColumnSchema, input: ValueId) -> ValueId {
    if column.role == Role::Text {
        return export_text(graph, &column.name, input);
    }
    if !column.has_labels() {
        return if column.was_empty() { graph.op_scalar("Mul", input, f64::NAN) } else { input };
    }
    // The levels come first and in order, which the translation to SQL relies on.
    let mut keys: Vec<(String, i64)> = column.labels().iter().cloned().zip(0..).collect();
    let matcher = Levels::new(column.labels());
    let mut listed: HashSet<String> = column.labels().iter().cloned().collect();
    for key in column.labels().iter().flat_map(|level| usual_spellings(level)) {
        if listed.insert(key.clone())
            && let Encoded::Number(position) = matcher.encode(Value::Text(&key), Origin::Typed)
        {
            keys.push((key, position as i64));
        }
    }
    // LabelEncoder rejects an empty list of keys.
    if keys.is_empty() {
        keys.push((String::new(), -1));
    }
    let (levels, positions): (Vec<_>, Vec<_>) = keys.into_iter().unzip();
    let table = [
        ("keys_strings", Attribute::Strings(&levels)),
        ("values_int64s", Attribute::Ints(&positions)),
        ("default_int64", Attribute::Int(-1)),
    ];
    let position = graph.cast(graph.op_with("LabelEncoder", &[input], &table), DataType::Double);
    let is_unknown = graph.op_scalar("Less", position, 0.0);
    graph.op("Where", &[is_unknown, graph.scalar(f64::NAN), position])
}
