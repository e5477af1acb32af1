#![no_main]

#[path = "../../tests/properties/checks.rs"]
mod checks;

libfuzzer_sys::fuzz_target!(|file: &[u8]| checks::check_transcript_round_trip(file));
