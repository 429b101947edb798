pub const TESTS: &[selftests::harness::Test] = &[];
