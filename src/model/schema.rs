//! Reads the JSON Schema subset that SDKs emit, and generates a valid value for a schema.

use serde_json::{Value, json};

use super::naming::get_member_in_either_case;
use crate::util::json::get_items;

/// The placeholder for a required argument that the script does not specify.
pub(super) const PLACEHOLDER_ARGUMENT: &str = "A protocol test";

/// Limits recursion: schemas are supplied by the agent and may be arbitrarily deep or self-referential.
const MAX_DEPTH: usize = 6;
const MAX_ITEM_COUNT: u64 = 4;
const MAX_VALUE_COUNT: usize = 1000;

/// A schema node, with `$ref` resolved and the first non-null alternative selected.
#[derive(Clone, Copy)]
pub(super) struct Schema<'s> {
    root: &'s Value,
    node: &'s Value,
    pub description: Option<&'s str>,
}

impl<'s> Schema<'s> {
    pub fn new(root: &'s Value) -> Self {
        Self::resolve_node(root, root)
    }

    fn resolve_node(root: &'s Value, subschema: &'s Value) -> Self {
        let next = |node: &&'s Value| {
            let reference = node["$ref"].as_str().or(node["allOf"][0]["$ref"].as_str());
            let target = reference.and_then(|reference| root.pointer(reference.strip_prefix('#')?));
            let mut alternatives =
                get_items(get_member_in_either_case(node, "anyOf")).iter().chain(get_items(&node["oneOf"]));
            let next = target.or_else(|| alternatives.find(|alternative| !is_null(&alternative["type"])));
            next.filter(|_| node.get("properties").is_none())
        };
        let chain = std::iter::successors(Some(subschema), next).take(MAX_DEPTH);
        let description = chain.clone().find_map(|node| node["description"].as_str());
        Self { root, node: chain.last().unwrap_or(subschema), description }
    }

    /// Whether the node's type is `expected_type`. Ignores case, because Gemini uses upper case.
    pub fn has_type(self, expected_type: &str) -> bool {
        let declared = &self.node["type"];
        let name =
            get_items(declared).iter().find(|type_name| !is_null(type_name)).unwrap_or(declared).as_str();
        let implied = if self.node.get("properties").is_some() { "object" } else { "string" };
        name.unwrap_or(implied).eq_ignore_ascii_case(expected_type)
    }

    /// The values of an `enum`; none for any other schema.
    pub fn enum_values(self) -> &'s [Value] {
        get_items(&self.node["enum"])
    }

    pub fn item_schema(self) -> Self {
        Self::resolve_node(self.root, &self.node["items"])
    }

    pub fn get_property(self, name: &str) -> Option<Self> {
        Some(Self::resolve_node(self.root, self.node["properties"].get(name)?))
    }

    pub fn properties(self) -> impl Iterator<Item = (&'s str, Self)> {
        let members = self.node["properties"].as_object().into_iter().flatten();
        members.map(move |(name, property)| (name.as_str(), Self::resolve_node(self.root, property)))
    }

    pub fn is_required(self, name: &str) -> bool {
        get_items(&self.node["required"]).iter().any(|required_name| required_name == name)
    }

    pub fn required_properties(self) -> impl Iterator<Item = (&'s str, Self)> {
        self.properties().filter(move |(name, _)| self.is_required(name))
    }

    /// Generates a minimal valid value, using `text` for strings. Booleans are false and enums avoid approval
    /// values, because an approval from a classifier would suppress the permission request.
    pub fn generate_value(self, text: &str) -> Value {
        self.generate_value_at_depth(0, text, &mut 0)
    }

    fn generate_value_at_depth(self, depth: usize, text: &str, value_count: &mut usize) -> Value {
        *value_count += 1;
        let is_approval = |choice: &Value| {
            let choice = choice.as_str().unwrap_or_default();
            ["allow", "approve", "yes", "safe"].iter().any(|word| choice.starts_with(word))
        };
        let choice =
            self.enum_values().iter().find(|choice| !is_approval(choice)).or(self.enum_values().first());
        let keyword = |name| self.node.get(name).cloned();
        if let Some(fixed) = self.node.get("const").or(choice) {
            fixed.clone()
        } else if depth > MAX_DEPTH || *value_count > MAX_VALUE_COUNT {
            if self.has_type("array") { json!([]) } else { Value::Null }
        } else if self.has_type("object") {
            self.required_properties()
                .map(|(name, property)| {
                    (name, property.generate_value_at_depth(depth + 1, text, value_count))
                })
                .collect()
        } else if self.has_type("array") {
            // Nested arrays are usually a question's options. Tools require two, even without `minItems`.
            let count = self
                .get_integer_keyword("minItems")
                .unwrap_or(if depth > 1 { 2 } else { 1 })
                .clamp(1, MAX_ITEM_COUNT);
            (1..=count)
                .map(|number| {
                    self.item_schema().generate_value_at_depth(
                        depth + 1,
                        &format!("{number} {text}"),
                        value_count,
                    )
                })
                .collect()
        } else if self.has_type("boolean") {
            json!(false)
        } else if self.has_type("number") {
            // A float is usually a confidence score, such as that of a loop detector, so use the minimum.
            keyword("minimum").unwrap_or(json!(0))
        } else if self.has_type("integer") {
            keyword("default").or(keyword("minimum")).unwrap_or(json!(1))
        } else {
            let length = self.get_integer_keyword("maxLength").map_or(usize::MAX, |limit| limit as usize);
            text.chars().take(length).collect::<String>().into()
        }
    }

    /// Reads the integer value of `keyword`. Gemini allows a 64-bit integer to be encoded as a string.
    fn get_integer_keyword(self, keyword: &str) -> Option<u64> {
        let limit = get_member_in_either_case(self.node, keyword);
        limit.as_u64().or_else(|| limit.as_str()?.parse().ok())
    }
}

fn is_null(type_name: &Value) -> bool {
    type_name == "null" || type_name == "NULL"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn references_are_followed() {
        let schema = json!({
            "properties": {"risk": {"allOf": [{"$ref": "#/$defs/Risk"}]}, "inner": {"anyOf": [{"$ref": "#/$defs/In"}]}},
            "required": ["risk", "inner"],
            "$defs": {"Risk": {"enum": ["low"]}, "In": {"properties": {"x": {}}, "required": ["x"]}},
        });
        assert_eq!(Schema::new(&schema).generate_value("a"), json!({"risk": "low", "inner": {"x": "a"}}));
    }

    #[test]
    fn recursive_schema_generates_a_bounded_value() {
        let names: Vec<_> = (0..50).map(|number| number.to_string()).collect();
        let properties: Value = names.iter().map(|name| (name.clone(), json!({"$ref": "#"}))).collect();
        for schema in [json!({"$ref": "#"}), json!({"properties": properties, "required": names})] {
            assert!(Schema::new(&schema).generate_value("a").to_string().len() < 20_000);
        }
    }

    #[test]
    fn gemini_keyword_variants_are_parsed() {
        let list = json!({"type": "ARRAY", "min_items": 2, "items": {"type": "STRING", "maxLength": "3"}});
        let schema = json!({"any_of": [{"type": "NULL"}, list]});
        assert_eq!(Schema::new(&schema).generate_value("abc"), json!(["1 a", "2 a"]));
    }
}
