#![no_main]

#[path = "../../tests/properties/checks.rs"]
mod checks;

libfuzzer_sys::fuzz_target!(|traffic: &[u8]| checks::check_saved_traffic_findings(traffic));
