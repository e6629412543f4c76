//! The fuzz target for the files of other libraries. An input is the whole file.

use tabmill::{ImportOptions, Model, import_model};

use crate::{assert_not_internal, models, temporary_file};

// The seeds are short enough for the fuzzer, and their features are columns of the released table.
const LIGHTGBM: &str = r#"tree
num_tree_per_iteration=1
max_feature_idx=1
objective=binary sigmoid:1
average_output
feature_names=size kind
feature_infos=[-1:3] -1:0:1

Tree=0
num_leaves=3
split_feature=0 1
split_gain=2 1
threshold=0.5 0
decision_type=4 1
left_child=1 -1
right_child=-2 -3
leaf_value=0.1 -0.2 0.3
leaf_count=5 6 0
cat_boundaries=0 1
cat_threshold=2
is_linear=0

end of trees
parameters:
[alpha: 0.9]
[categorical_feature: 1]
end of parameters
pandas_categorical:[["a", "b"]]
"#;

const XGBOOST: &str = r#"{"learner":{"attributes":{"best_iteration":"0"},
"feature_names":["size","kind"],"feature_types":["q","c"],
"gradient_booster":{"name":"gbtree","weight_drop":[0.5],"model":{
"cats":{"enc":[{"values":[]},{"offsets":[0,1,2],"values":[97,98]}]},
"gbtree_model_param":{"num_parallel_tree":"1"},"iteration_indptr":[0,1],"tree_info":[0],
"trees":[{"left_children":[1,3,-1,-1,-1],"right_children":[2,4,0,1,2],
"split_indices":[0,1,0,0,0],"split_conditions":[0.5,NaN,1,2,3],"split_type":[0,1,0,0,0],
"default_left":[1,false,0,0,0],"sum_hessian":[9,5,4,3,2],"leaf_weights":[1,2,3,4,5,6,7,8,9],
"categories":[1],"categories_nodes":[1],"categories_segments":[0],"categories_sizes":[1],
"tree_param":{"size_leaf_vector":"3"}}]}},
"learner_model_param":{"base_score":"[5E-1]","num_class":"3","num_feature":"2"},
"objective":{"name":"multi:softprob"}}}"#;

const CATBOOST: &str = r#"{"features_info":{"float_features":[
{"feature_id":"gappy","flat_feature_index":0,"has_nans":true,"nan_value_treatment":"AsTrue"}]},
"model_info":{"binclass_probability_threshold":"0.3",
"class_params":{"class_names":["yes","no"],"class_to_label":[0,1]},
"params":{"loss_function":{"type":"Logloss","params":{"alpha":"0.5"}}}},
"oblivious_trees":[{"leaf_values":[0.1,0.2],"leaf_weights":[3,0],
"splits":[{"border":0.5,"float_feature_index":0,"split_type":"FloatFeature"}]}],
"trees":[{"left":{"value":1,"weight":2},"right":{"value":[2],"weight":1},
"split":{"border":1,"float_feature_index":0,"split_type":"FloatFeature"}}],
"scale_and_bias":[1,[0.5]]}"#;

pub fn seeds() -> Vec<Vec<u8>> {
    [LIGHTGBM, XGBOOST, CATBOOST].map(Vec::from).into()
}

pub fn feed(bytes: &[u8]) {
    let imported = import_model(temporary_file(bytes), &ImportOptions::default());
    let Some(model) = assert_not_internal(imported) else { return };
    let saved = model.to_bytes().expect("a model can be saved");
    let model = Model::from_bytes(&saved).expect("what was imported can be loaded");
    models::inspect(&model);
    models::apply(&model);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_seed_is_a_model() {
        for seed in seeds() {
            import_model(temporary_file(&seed), &ImportOptions::default()).unwrap();
        }
    }
}
