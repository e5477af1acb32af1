//! A compiled form of a JSON schema, in which a value's discriminator selects the branch of a union.

use serde_json::{Map, Value};

pub type SubschemaId = usize;

/// Every subschema of one document. The named definitions come first, in the document's order.
pub struct Subschemas(Vec<Subschema>);

#[derive(Default)]
pub struct Subschema {
    pub name: Option<String>,
    /// Empty if any type is allowed.
    pub types: Vec<JsonType>,
    /// A bit mask of the allowed [`JsonType`]s, including the constraints of `all_of` and `branches`.
    type_mask: u8,
    pub constant: Option<Value>,
    pub format: Option<String>,
    pub minimum: Option<f64>,
    pub maximum: Option<f64>,
    /// The value of `minLength` or `minItems`.
    pub min_length: u64,
    pub properties: Vec<(String, SubschemaId)>,
    pub required: Vec<String>,
    /// The subschema for fields that `properties` does not list, if the schema has one.
    pub additional_properties: Option<SubschemaId>,
    pub items: Option<SubschemaId>,
    pub all_of: Vec<SubschemaId>,
    pub branches: Vec<SubschemaId>,
    /// The property name and constant that select this subschema among the branches of a union.
    pub discriminator: Option<(String, String)>,
}

#[derive(Clone, Copy, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum JsonType {
    Null,
    Boolean,
    Integer,
    Number,
    String,
    Array,
    Object,
}

impl JsonType {
    /// Returns the bit of the narrowest type of `value`.
    fn get_value_bit(value: &Value) -> u8 {
        match value {
            Value::Null => Self::Null.to_bit(),
            Value::Bool(_) => Self::Boolean.to_bit(),
            Value::Number(number) if number.as_f64().is_some_and(|float| float.fract() == 0.0) => {
                Self::Integer.to_bit()
            }
            Value::Number(_) => Self::Number.to_bit(),
            Value::String(_) => Self::String.to_bit(),
            Value::Array(_) => Self::Array.to_bit(),
            Value::Object(_) => Self::Object.to_bit(),
        }
    }

    fn to_bit(self) -> u8 {
        1 << self as u8
    }

    fn display_name(self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Boolean => "a boolean",
            Self::Integer => "an integer",
            Self::Number => "a number",
            Self::String => "a string",
            Self::Array => "an array",
            Self::Object => "an object",
        }
    }
}

impl std::ops::Index<SubschemaId> for Subschemas {
    type Output = Subschema;

    fn index(&self, id: SubschemaId) -> &Subschema {
        &self.0[id]
    }
}

impl Subschemas {
    pub fn compile_definitions(definitions: &Map<String, Value>) -> Self {
        let mut compiler = Compiler {
            ids: definitions.keys().map(String::as_str).zip(0..).collect(),
            subschemas: definitions.keys().map(|_| Subschema::default()).collect(),
        };
        for (id, (name, definition)) in definitions.iter().enumerate() {
            compiler.subschemas[id] =
                Subschema { name: Some(name.clone()), ..compiler.compile_subschema(definition) };
        }
        let mut subschemas = Self(compiler.subschemas);
        for id in 0..subschemas.0.len() {
            subschemas.0[id].type_mask = subschemas.compute_type_mask(id);
        }
        subschemas
    }

    fn compute_type_mask(&self, id: SubschemaId) -> u8 {
        let subschema = &self[id];
        let bits = |json_type: &JsonType| {
            json_type.to_bit() | if *json_type == JsonType::Number { JsonType::Integer.to_bit() } else { 0 }
        };
        let own_mask = subschema.types.iter().map(bits).reduce(|a, b| a | b);
        let branch_mask =
            subschema.branches.iter().map(|&branch| self.compute_type_mask(branch)).reduce(|a, b| a | b);
        let all_of_masks = subschema.all_of.iter().map(|&inner| self.compute_type_mask(inner));
        all_of_masks.chain(own_mask).chain(branch_mask).fold(u8::MAX, |a, b| a & b)
    }

    /// Whether the subschema `id` allows the JSON type of `value`.
    pub fn allows_type(&self, id: SubschemaId, value: &Value) -> bool {
        self[id].type_mask & JsonType::get_value_bit(value) != 0
    }

    /// Formats the types that the subschema `id` allows, such as "a string or null".
    pub fn format_expected_type(&self, id: SubschemaId) -> String {
        let mut type_names = Vec::new();
        self.collect_types(id, &mut type_names);
        if type_names.is_empty() { "a value".to_owned() } else { type_names.join(" or ") }
    }

    fn collect_types(&self, id: SubschemaId, type_names: &mut Vec<&'static str>) {
        let subschema = &self[id];
        for type_name in subschema.types.iter().map(|json_type| json_type.display_name()) {
            if !type_names.contains(&type_name) {
                type_names.push(type_name);
            }
        }
        if subschema.types.is_empty() {
            for &inner in subschema.all_of.iter().chain(&subschema.branches) {
                self.collect_types(inner, type_names);
            }
        }
    }
}

struct Compiler<'d> {
    ids: foldhash::HashMap<&'d str, SubschemaId>,
    subschemas: Vec<Subschema>,
}

impl Compiler<'_> {
    fn add_subschema(&mut self, schema: &Value) -> SubschemaId {
        let subschema = self.compile_subschema(schema);
        self.subschemas.push(subschema);
        self.subschemas.len() - 1
    }

    fn compile_subschema(&mut self, schema: &Value) -> Subschema {
        let list = |keyword| schema[keyword].as_array().into_iter().flatten();
        let properties = || schema["properties"].as_object().into_iter().flatten();
        let reference = schema["$ref"]
            .as_str()
            .and_then(|pointer| self.ids.get(pointer.strip_prefix("#/$defs/")?).copied());
        let additional_properties =
            schema.get("additionalProperties").or(schema.get("unevaluatedProperties"));
        Subschema {
            name: None,
            type_mask: 0,
            types: list("type")
                .chain([&schema["type"]])
                .filter_map(|name| serde::Deserialize::deserialize(name).ok())
                .collect(),
            constant: schema.get("const").cloned(),
            format: schema["format"].as_str().map(str::to_owned),
            minimum: schema["minimum"].as_f64(),
            maximum: schema["maximum"].as_f64(),
            min_length: schema["minLength"].as_u64().or(schema["minItems"].as_u64()).unwrap_or(0),
            properties: properties().map(|(name, inner)| (name.clone(), self.add_subschema(inner))).collect(),
            required: list("required").filter_map(Value::as_str).map(str::to_owned).collect(),
            additional_properties: additional_properties.map(|inner| self.add_subschema(inner)),
            items: schema.get("items").map(|inner| self.add_subschema(inner)),
            all_of: list("allOf").map(|inner| self.add_subschema(inner)).chain(reference).collect(),
            branches: list("anyOf").chain(list("oneOf")).map(|inner| self.add_subschema(inner)).collect(),
            discriminator: properties()
                .find_map(|(name, inner)| Some((name.clone(), inner["const"].as_str()?.to_owned()))),
        }
    }
}
