//! One partition of a run that is distributed over several machines.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

const MAX_SHARD_COUNT: usize = 1000;

/// A shard in the format `I/N`, where the index I is 1-based.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Shard {
    pub(super) index: usize,
    pub(super) count: usize,
}

impl Shard {
    /// Selects every Nth item, which balances the load because adjacent items have similar cost. If there are
    /// more shards than items, the extra shards repeat an item, because an empty run is an error.
    pub fn select_items<T>(self, items: Vec<T>) -> Vec<T> {
        let first = (self.index - 1) % items.len().max(1);
        items.into_iter().skip(first).step_by(self.count).collect()
    }
}

impl FromStr for Shard {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = |(index, count): (&str, &str)| Some((index.parse().ok()?, count.parse().ok()?));
        match text.split_once('/').and_then(parse) {
            Some((index, count)) if 1 <= index && index <= count && count <= MAX_SHARD_COUNT => {
                Ok(Self { index, count })
            }
            _ => Err(format!("expected a shard I/N, as in 1/4, with 1 <= I <= N <= {MAX_SHARD_COUNT}")),
        }
    }
}

impl TryFrom<String> for Shard {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.index, self.count)
    }
}

impl From<Shard> for String {
    fn from(shard: Shard) -> Self {
        shard.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shards_cover_all_items_and_none_is_empty() {
        let partition = |count, items: &[u8]| -> Vec<_> {
            (1..=count).map(|index| Shard { index, count }.select_items(items.to_vec())).collect()
        };
        assert_eq!(partition(2, &[1, 2, 3]), [vec![1, 3], vec![2]]);
        assert_eq!(partition(3, &[1, 2]), [[1], [2], [1]]);
        assert!(partition(2, &[]).iter().all(Vec::is_empty));
    }

    #[test]
    fn invalid_shard_is_rejected() {
        for text in ["0/2", "3/2", "1/0", "1", "1/2/3", "-1/2", "1/1001"] {
            assert!(text.parse::<Shard>().is_err(), "{text}");
        }
    }
}
