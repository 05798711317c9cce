#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| fsage::harness::fuzz::record(data));
