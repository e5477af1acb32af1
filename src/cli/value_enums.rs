//! Makes the library's enums usable as option values, so that only this module depends on clap.

use clap::ValueEnum;
use clap::builder::PossibleValue;
use strum::{EnumMessage, VariantArray};

use crate::Protocol;
use crate::client::Profile;
use crate::doctor::SettingsSource;
use crate::launch::ModelMode;

macro_rules! impl_value_enum {
    ($($name:ty),*) => {$(
        impl ValueEnum for $name {
            fn value_variants<'a>() -> &'a [Self] {
                Self::VARIANTS
            }

            fn to_possible_value(&self) -> Option<PossibleValue> {
                let value = PossibleValue::new(<&str>::from(self));
                Some(self.get_documentation().into_iter().fold(value, PossibleValue::help))
            }
        }
    )*};
}

impl_value_enum!(Protocol, ModelMode, Profile, SettingsSource);
