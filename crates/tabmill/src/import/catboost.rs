//! Reads CatBoost's JSON format, for models whose features are all numeric.

use serde::Deserialize;
use serde_json::Value;
use tabmill_base::text::listed;
use tabmill_base::{Error, Result};
use tabmill_learn::Objective;
use tabmill_table::Label;
use tabmill_trees::import::{Condition, SourceNode, SourceSplit};

use super::json;
use super::source::{Feature, MAX_OUTPUTS, Prediction, Source, damaged, last_double_up_to};

const MAX_DEPTH: usize = 16;

#[derive(Deserialize)]
struct File {
    features_info: Features,
    #[serde(default)]
    model_info: Value,
    oblivious_trees: Option<Vec<SymmetricTree>>,
    trees: Option<Vec<Node>>,
    scale_and_bias: Option<(f64, Numbers)>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Features {
    float_features: Vec<FeatureInfo>,
    categorical_features: Vec<FeatureInfo>,
    text_features: Vec<FeatureInfo>,
    embedding_features: Vec<FeatureInfo>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct FeatureInfo {
    feature_id: String,
    flat_feature_index: usize,
    has_nans: bool,
    nan_value_treatment: String,
}

/// One number for each output. A single one may stand without a list.
#[derive(Deserialize)]
#[serde(untagged)]
enum Numbers {
    One(f64),
    Many(Vec<f64>),
}

impl Numbers {
    fn as_slice(&self) -> &[f64] {
        match self {
            Self::One(number) => std::slice::from_ref(number),
            Self::Many(numbers) => numbers,
        }
    }
}

#[derive(Deserialize)]
struct Split {
    split_type: String,
    float_feature_index: Option<usize>,
    border: Option<f64>,
}

/// Split `k` gives bit `k` of a leaf's number. Each leaf has a value for each output.
#[derive(Deserialize)]
struct SymmetricTree {
    splits: Option<Vec<Split>>,
    leaf_values: Vec<f64>,
    #[serde(default)]
    leaf_weights: Vec<f64>,
}

/// A node of a tree that was grown depthwise or by loss.
#[derive(Deserialize)]
struct Node {
    split: Option<Split>,
    left: Option<Box<Node>>,
    right: Option<Box<Node>>,
    value: Option<Numbers>,
    #[serde(default)]
    weight: f64,
}

pub fn read(text: &[u8]) -> Result<Source> {
    let file: File = json::parse(text)?;
    let infos = numeric_features(&file.features_info)?;
    let (symmetric, others) =
        (file.oblivious_trees.unwrap_or_default(), file.trees.unwrap_or_default());
    let outputs = (symmetric.first().map(SymmetricTree::outputs))
        .or_else(|| others.first().map(Node::outputs))
        .filter(|outputs| (1..=MAX_OUTPUTS).contains(outputs))
        .ok_or_else(|| damaged("it has no trees, or their leaves have no values"))?;
    let mut rounds = Vec::new();
    for tree in &symmetric {
        let nodes = (0..outputs).map(|output| tree.nodes(infos, output, outputs));
        rounds.push(nodes.collect::<Result<_>>()?);
    }
    for root in &others {
        let nodes = |output| {
            let mut nodes = Vec::new();
            root.append_to(&mut nodes, infos, output, outputs).map(|_| nodes)
        };
        rounds.push((0..outputs).map(nodes).collect::<Result<_>>()?);
    }

    let feature =
        |info: &FeatureInfo| Feature { name: info.feature_id.clone(), ..Feature::default() };
    let features = infos.iter().map(feature).collect();
    let classes = classes(&file.model_info)?;
    let objective = objective(&file.model_info, !classes.is_empty(), outputs);
    let mut source = Source::new("CatBoost", features, objective, vec![0.0; outputs], rounds);
    if let Some((scale, bias)) = &file.scale_and_bias {
        source.scale(*scale);
        match bias.as_slice() {
            [] | [0.0] => {}
            bias if bias.len() == outputs => source.base_scores = bias.to_vec(),
            _ => return Err(damaged("its bias does not suit its outputs")),
        }
    }
    source.classes = classes;
    let threshold = number(&file.model_info["binclass_probability_threshold"]);
    source.threshold = threshold.filter(|threshold| (0.0..=1.0).contains(threshold));
    Ok(source)
}

fn numeric_features(features: &Features) -> Result<&[FeatureInfo]> {
    let others = [
        (
            &features.categorical_features,
            "categorical features, with their one-hot and CTR splits,",
        ),
        (&features.text_features, "text features"),
        (&features.embedding_features, "embedding features"),
    ];
    if let Some((infos, kind)) = others.into_iter().find(|(infos, _)| !infos.is_empty()) {
        let names = infos.iter().map(|info| match &*info.feature_id {
            "" => info.flat_feature_index.to_string(),
            name => name.to_owned(),
        });
        return Err(Error::model_file(format!(
            "CatBoost's {kind} are not supported, and the model has {}. Train it on numbers alone, \
             or train on the table with tabmill fit",
            listed(names)
        )));
    }
    let infos = &features.float_features;
    match infos.iter().map(|info| info.flat_feature_index).eq(0..infos.len()) {
        true => Ok(infos),
        false => Err(damaged("its features are not numbered in order")),
    }
}

/// CatBoost writes the parameters of a loss, and other facts, as strings.
fn number(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.parse().ok())
}

fn objective(info: &Value, has_classes: bool, outputs: usize) -> (String, Prediction) {
    // A sum of models has no parameters, and keeps its loss as text.
    let of_sum = info["loss_function"].as_str().and_then(|text| serde_json::from_str(text).ok());
    let loss: &Value = of_sum.as_ref().unwrap_or(&info["params"]["loss_function"]);
    let name = loss["type"].as_str().unwrap_or("unknown");
    let parameter = |name: &str| number(&loss["params"][name]);
    let prediction = match name {
        "RMSE" | "MultiRMSE" | "MultiRMSEWithMissingValues" => {
            Prediction::Values(Objective::SquaredError)
        }
        "MAE" => Prediction::Values(Objective::AbsoluteError),
        "Quantile" => Prediction::quantile(parameter("alpha").or(Some(0.5))),
        "Huber" => Prediction::huber(parameter("delta")),
        "Poisson" => Prediction::log_link(1.0),
        "Tweedie" => Prediction::log_link(parameter("variance_power").unwrap_or(1.5)),
        "Logloss" | "CrossEntropy" | "Focal" | "MultiLogloss" | "MultiCrossEntropy" => {
            Prediction::Logistic(1.0)
        }
        "MultiClass" => Prediction::Softmax,
        "MultiClassOneVsAll" => Prediction::OneVsAll(1.0),
        "PythonUserDefinedPerObject" if has_classes && outputs == 1 => Prediction::Logistic(1.0),
        "PythonUserDefinedPerObject" if has_classes => Prediction::Softmax,
        "MAPE"
        | "Expectile"
        | "LogLinQuantile"
        | "Lq"
        | "LogCosh"
        | "MultiQuantile"
        | "Cox"
        | "SurvivalAft"
        | "PythonUserDefinedPerObject"
        | "PythonUserDefinedMultiTarget" => Prediction::Values(Objective::Custom),
        "LambdaMart" => Prediction::Ranks(Objective::Lambdamart),
        "PairLogit" | "PairLogitPairwise" => Prediction::Ranks(Objective::Pairwise),
        "YetiRank" | "YetiRankPairwise" | "QueryRMSE" | "QuerySoftMax" | "QueryCrossEntropy"
        | "GroupQuantile" | "StochasticRank" | "StochasticFilter" => {
            Prediction::Ranks(Objective::Custom)
        }
        _ => Prediction::Unsupported,
    };
    (name.to_owned(), prediction)
}

/// The label of each class that training had.
fn classes(info: &Value) -> Result<Vec<Label>> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Classes {
        class_label_type: String,
        class_names: Vec<Label>,
        class_to_label: Vec<f64>,
    }
    let mut stored = ["class_params", "multiclass_params"].into_iter().map(|key| &info[key]);
    let Some(stored) = stored.find(|value| value.is_object()) else { return Ok(Vec::new()) };
    let unreadable = || damaged("its class names cannot be read");
    let Classes { class_label_type, class_names, class_to_label } =
        Classes::deserialize(stored).map_err(|_| unreadable())?;
    let label = |&position: &f64| match class_names.get(position as usize) {
        Some(&Label::Int(whole)) if class_label_type == "Float" => Some(Label::Float(whole as f64)),
        None if class_names.is_empty() => Some(Label::Int(position as i64)),
        name => name.cloned(),
    };
    class_to_label.iter().map(label).collect::<Option<_>>().ok_or_else(unreadable)
}

impl Split {
    fn node(&self, infos: &[FeatureInfo], children: [usize; 2]) -> Result<SourceNode> {
        let ("FloatFeature", Some(feature), Some(border)) =
            (&*self.split_type, self.float_feature_index, self.border)
        else {
            return Err(Error::model_file(format!(
                "splits of the type {} are not supported. Train the model on numbers alone",
                listed([&self.split_type])
            )));
        };
        // A value goes right if it is above the border, in single precision.
        let threshold = last_double_up_to(border as f32);
        let info = infos.get(feature);
        Ok(SourceNode::Split(SourceSplit {
            feature,
            condition: Condition::Above { threshold, zero_is_missing: false },
            missing_right: info.is_some_and(|at| at.has_nans && at.nan_value_treatment == "AsTrue"),
            children,
            gain: None,
        }))
    }
}

impl SymmetricTree {
    fn splits(&self) -> &[Split] {
        self.splits.as_deref().unwrap_or_default()
    }

    fn outputs(&self) -> usize {
        self.leaf_values.len() >> self.splits().len().min(MAX_DEPTH)
    }

    /// The nodes of one output, level after level. The last split is the root, as in CatBoost's own
    /// SHAP values, so that the leaves come in the order of their numbers.
    fn nodes(
        &self,
        infos: &[FeatureInfo],
        output: usize,
        outputs: usize,
    ) -> Result<Vec<SourceNode>> {
        let depth = self.splits().len();
        let leaves = 1 << depth.min(MAX_DEPTH);
        if depth > MAX_DEPTH
            || self.leaf_values.len() != leaves * outputs
            || ![0, leaves].contains(&self.leaf_weights.len())
        {
            return Err(damaged("a tree does not have as many leaves as its splits make"));
        }
        let split = |node: usize| {
            let level = (node + 1).ilog2() as usize;
            self.splits()[depth - 1 - level].node(infos, [2 * node + 1, 2 * node + 2])
        };
        let leaf = |leaf: usize| {
            let cover = self.leaf_weights.get(leaf).copied().unwrap_or(0.0);
            Ok(SourceNode::Leaf { value: self.leaf_values[leaf * outputs + output], cover })
        };
        (0..leaves - 1).map(split).chain((0..leaves).map(leaf)).collect()
    }
}

impl Node {
    fn outputs(&self) -> usize {
        let first_leaf = std::iter::successors(Some(self), |node| node.left.as_deref()).last();
        first_leaf.and_then(|leaf| leaf.value.as_ref()).map_or(0, |value| value.as_slice().len())
    }

    /// Appends this node and those below it, and returns its position. The JSON parser limits the
    /// depth.
    fn append_to(
        &self,
        nodes: &mut Vec<SourceNode>,
        infos: &[FeatureInfo],
        output: usize,
        outputs: usize,
    ) -> Result<usize> {
        let position = nodes.len();
        match self {
            Self { value: Some(values), weight, .. } if values.as_slice().len() == outputs => {
                nodes.push(SourceNode::Leaf { value: values.as_slice()[output], cover: *weight });
            }
            Self { split: Some(split), left: Some(left), right: Some(right), .. } => {
                nodes.push(split.node(infos, [0; 2])?);
                let left = left.append_to(nodes, infos, output, outputs)?;
                let right = right.append_to(nodes, infos, output, outputs)?;
                nodes[position] = split.node(infos, [left, right])?;
            }
            _ => return Err(damaged("a node is neither a split nor a leaf")),
        }
        Ok(position)
    }
}
