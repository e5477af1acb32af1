//! Traverses a value and its schema together, selecting one branch of each union.
//!
//! A general validator tries every branch, so one missing field causes a hundred errors, and it does not
//! report unknown fields. This traversal reports one error per invalid field.

use jsonptr::{Pointer, PointerBuf, Token};
use serde_json::{Map, Value};

use super::Validation;
use super::subschema::{Subschema, SubschemaId, Subschemas};
use crate::util::json::get_field;
use crate::util::text::summarize_value;

/// The maximum number of errors of each kind, which bounds the work for a long array of invalid items.
const MAX_ERROR_COUNT: usize = 32;
/// Large enough that the walker's vectors do not reallocate for a typical message.
const INITIAL_CAPACITY: usize = 16;

/// A value, and the name of a definition that describes it.
#[derive(Clone, Copy)]
pub struct TypedValue<'v> {
    pub name: &'static str,
    pub value: &'v Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SchemaErrorKind {
    /// The stable schema rejects the value.
    Invalid,
    /// The value is invalid in a feature that only the unstable schema defines.
    InvalidUnstable,
    /// The value does not match the branch that its discriminator selects, but matches another branch.
    Tolerated,
    /// An integer is outside the range of its `format`.
    OutOfRange,
    UnknownField,
    /// An unknown `sessionUpdate` value, which may be from a later release.
    UnknownUpdate,
}

/// A validation error in one field.
#[derive(Clone, Debug)]
pub struct SchemaError {
    pub kind: SchemaErrorKind,
    /// A JSON pointer relative to the message's `params` or `result`.
    pub pointer: String,
    /// The names of the definitions that enclose the field, outermost first.
    pub definitions: Vec<&'static str>,
    pub message: String,
    /// The field is required and absent.
    pub is_missing: bool,
}

impl SchemaError {
    /// Formats the field's path under `root`, with the actual and expected values.
    pub fn format_message(&self, root: &str) -> String {
        let tokens = Pointer::parse(&self.pointer).into_iter().flat_map(Pointer::tokens);
        let path = tokens.fold(root.to_owned(), |path, token| {
            let segment = token.decoded();
            match segment.parse::<usize>() {
                Ok(index) => format!("{path}[{index}]"),
                Err(_) => format!("{path}.{segment}"),
            }
        });
        format!("{path} {}", self.message)
    }
}

pub fn validate_value<'v>(
    subschemas: &'static Subschemas,
    root: SubschemaId,
    value: &'v Value,
) -> Validation<'v> {
    let mut walker = Walker::new(subschemas);
    walker.visit_value(root, value);
    walker.validation
}

enum PathSegment<'v> {
    Key(&'v str),
    Index(usize),
}

struct Walker<'v> {
    subschemas: &'static Subschemas,
    path: Vec<PathSegment<'v>>,
    /// The subschemas that apply to the values along `path`.
    applied: Vec<&'static Subschema>,
    validation: Validation<'v>,
}

impl<'v> Walker<'v> {
    fn new(shapes: &'static Subschemas) -> Self {
        Self {
            subschemas: shapes,
            path: Vec::with_capacity(INITIAL_CAPACITY),
            applied: Vec::with_capacity(2 * INITIAL_CAPACITY),
            validation: Validation {
                typed_values: Vec::with_capacity(INITIAL_CAPACITY),
                ..Validation::default()
            },
        }
    }

    fn visit_value(&mut self, id: SubschemaId, value: &'v Value) {
        if !self.subschemas.allows_type(id, value) {
            let message = format!(
                "is {}: expected {}",
                summarize_value(value),
                self.subschemas.format_expected_type(id)
            );
            return self.record_error(SchemaErrorKind::Invalid, None, message);
        }
        let start_index = self.applied.len();
        if self.apply_subschema(id, value) {
            match value {
                Value::Object(members) => self.visit_object(start_index, members),
                Value::Array(items) => self.visit_array(start_index, items),
                _ => {}
            }
        }
        self.applied.truncate(start_index);
    }

    /// Pushes the subschemas that apply to `value` onto `applied`. Returns false if `value` matches no branch
    /// of a union.
    fn apply_subschema(&mut self, id: SubschemaId, value: &'v Value) -> bool {
        let subschema = &self.subschemas[id];
        self.applied.push(subschema);
        if let Some(name) = &subschema.name {
            self.validation.typed_values.push(TypedValue { name, value });
        }
        self.check_bounds(subschema, value);
        subschema.all_of.iter().all(|&inner| self.apply_subschema(inner, value))
            && (subschema.branches.is_empty()
                || self
                    .select_branch(subschema, value)
                    .is_some_and(|branch| self.apply_subschema(branch, value)))
    }

    fn select_branch(&mut self, union: &'static Subschema, value: &'v Value) -> Option<SubschemaId> {
        let subschemas = self.subschemas;
        let mut candidates = Vec::new();
        // Cache the lookup: the branches of a union almost always have the same discriminator key.
        let mut cached_lookup: Option<(&str, Option<&str>)> = None;
        for &id in &union.branches {
            let is_selected = match &subschemas[id] {
                Subschema { constant: Some(constant), .. } => constant == value,
                Subschema { discriminator: Some((key, tag)), .. } => {
                    let cached = cached_lookup.filter(|(cached_key, _)| cached_key == key);
                    let (_, actual) =
                        cached_lookup.insert(cached.unwrap_or_else(|| (key, get_field(value, key).as_str())));
                    *actual == Some(tag)
                }
                _ => {
                    candidates.extend(subschemas.allows_type(id, value).then_some(id));
                    false
                }
            };
            if is_selected {
                return Some(id);
            }
        }
        if !candidates.is_empty() {
            self.record_unlisted_value(union, value);
        }
        match candidates[..] {
            [] => self.report_unmatched_union(union, value),
            [only] => return Some(only),
            _ => {
                return candidates
                    .into_iter()
                    .min_by_key(|&id| validate_value(subschemas, id, value).count_errors());
            }
        }
        None
    }

    fn record_unlisted_value(&mut self, union: &Subschema, value: &'v Value) {
        let discriminator = union.branches.iter().find_map(|&id| match &self.subschemas[id] {
            Subschema { discriminator: Some((key, _)), .. } => Some(&value[key]),
            Subschema { constant, .. } => constant.as_ref().map(|_| value),
        });
        if let Some(value) =
            discriminator.filter(|value| value.as_str().is_some_and(|name| !name.starts_with('_')))
            && let Some(name) = self.applied.iter().rev().find_map(|subschema| subschema.name.as_deref())
        {
            self.validation.unlisted_values.push(TypedValue { name, value });
        }
    }

    fn report_unmatched_union(&mut self, union: &'static Subschema, value: &Value) {
        let branches = union.branches.iter().map(|&id| &self.subschemas[id]);
        let key =
            branches.clone().find_map(|branch| branch.discriminator.as_ref()).map(|(key, _)| key.as_str());
        let choices: Vec<_> = branches
            .filter_map(|branch| {
                branch.constant.clone().or_else(|| Some(branch.discriminator.as_ref()?.1.as_str().into()))
            })
            .map(|choice| choice.to_string())
            .collect();
        let actual = key.map_or(Some(value), |key| value.get(key));
        let may_be_newer = key == Some("sessionUpdate") && actual.is_some_and(Value::is_string);
        let actual = actual.map_or("missing".to_owned(), summarize_value);
        if may_be_newer {
            self.record_error(
                SchemaErrorKind::UnknownUpdate,
                key,
                format!("is {actual}, which no schema defines"),
            );
        } else {
            self.record_error(
                SchemaErrorKind::Invalid,
                key,
                format!("is {actual}: expected one of {}", choices.join(", ")),
            );
        }
    }

    fn check_bounds(&mut self, subschema: &Subschema, value: &Value) {
        let length = value.as_str().map(str::len).or(value.as_array().map(Vec::len));
        if length.is_some_and(|length| (length as u64) < subschema.min_length) {
            self.record_error(
                SchemaErrorKind::Invalid,
                None,
                format!("is {}: expected a non-empty value", summarize_value(value)),
            );
        }
        let Some(number) = value.as_f64() else { return };
        let format_range = match subschema.format.as_deref() {
            Some("int32") => f64::from(i32::MIN)..=f64::from(i32::MAX),
            Some("uint32") => 0.0..=f64::from(u32::MAX),
            Some("int64") => i64::MIN as f64..=i64::MAX as f64,
            Some("uint64") => 0.0..=u64::MAX as f64,
            _ => f64::MIN..=f64::MAX,
        };
        if let Some(minimum) = subschema.minimum.filter(|&minimum| number < minimum) {
            self.record_error(
                SchemaErrorKind::Invalid,
                None,
                format!("is {value}: expected at least {minimum}"),
            );
        } else if let Some(maximum) = subschema.maximum.filter(|&maximum| number > maximum) {
            self.record_error(
                SchemaErrorKind::Invalid,
                None,
                format!("is {value}: expected at most {maximum}"),
            );
        } else if let Some(format) = subschema.format.as_ref().filter(|_| !format_range.contains(&number)) {
            self.record_error(
                SchemaErrorKind::OutOfRange,
                None,
                format!("is {value}: expected a value in the range of {format}"),
            );
        }
    }

    fn visit_object(&mut self, start_index: usize, members: &'v Map<String, Value>) {
        let end_index = self.applied.len();
        for index in start_index..end_index {
            let subschema = self.applied[index];
            for key in subschema.required.iter().filter(|key| members.keys().all(|name| name != *key)) {
                let expected =
                    self.find_property(start_index, key).map(|id| self.subschemas.format_expected_type(id));
                let message = format!("is missing: expected {}", expected.as_deref().unwrap_or("a value"));
                if self.has_capacity_for(SchemaErrorKind::Invalid) {
                    let error = self.build_error(SchemaErrorKind::Invalid, Some(key), message);
                    self.validation.errors.push(SchemaError { is_missing: true, ..error });
                }
            }
        }
        let additional_properties =
            self.applied[start_index..].iter().find_map(|subschema| subschema.additional_properties);
        let has_properties =
            self.applied[start_index..].iter().any(|subschema| !subschema.properties.is_empty());
        for (key, member) in members {
            match self.find_property(start_index, key).or(additional_properties) {
                Some(id) => self.visit_child(PathSegment::Key(key), id, member),
                None if has_properties => {
                    self.record_error(SchemaErrorKind::UnknownField, Some(key), "is in no schema".to_owned())
                }
                None => {}
            }
        }
    }

    fn find_property(&self, start_index: usize, key: &str) -> Option<SubschemaId> {
        let mut properties = self.applied[start_index..].iter().flat_map(|subschema| &subschema.properties);
        properties.find(|(name, _)| name == key).map(|&(_, id)| id)
    }

    fn visit_array(&mut self, start_index: usize, items: &'v [Value]) {
        let Some(id) = self.applied[start_index..].iter().find_map(|subschema| subschema.items) else {
            return;
        };
        for (index, item) in items.iter().enumerate() {
            self.visit_child(PathSegment::Index(index), id, item);
        }
    }

    fn visit_child(&mut self, segment: PathSegment<'v>, id: SubschemaId, value: &'v Value) {
        self.path.push(segment);
        self.visit_value(id, value);
        self.path.pop();
    }

    fn record_error(&mut self, kind: SchemaErrorKind, key: Option<&str>, message: String) {
        if self.has_capacity_for(kind) {
            self.validation.errors.push(self.build_error(kind, key, message));
        }
    }

    fn has_capacity_for(&self, kind: SchemaErrorKind) -> bool {
        self.validation.errors.iter().filter(|error| error.kind == kind).count() < MAX_ERROR_COUNT
    }

    fn build_error(&self, kind: SchemaErrorKind, key: Option<&str>, message: String) -> SchemaError {
        let segments = self.path.iter().map(|segment| match segment {
            PathSegment::Key(key) => Token::new(*key),
            PathSegment::Index(index) => Token::from(*index),
        });
        let pointer = PointerBuf::from_tokens(segments.chain(key.map(Token::new))).to_string();
        let definitions = self.applied.iter().filter_map(|subschema| subschema.name.as_deref()).collect();
        SchemaError { kind, pointer, definitions, message, is_missing: false }
    }
}

impl Validation<'_> {
    /// Returns the sort key for the branches of an untagged union; the branch with the fewest errors is
    /// selected.
    fn count_errors(&self) -> (usize, usize) {
        (self.errors.iter().filter(|error| error.kind == SchemaErrorKind::Invalid).count(), self.errors.len())
    }
}
