#![no_main]

#[path = "../../tests/properties/checks.rs"]
mod checks;

libfuzzer_sys::fuzz_target!(|input: (u8, u16, &[u8])| {
    let (read_size, max_line_bytes, stream) = input;
    checks::check_framing_ignores_read_size(
        stream,
        usize::from(read_size) + 1,
        usize::from(max_line_bytes) + 1,
    );
});
