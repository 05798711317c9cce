//! The profiles in profiles/, embedded in the binary.

macro_rules! embed {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("../../profiles/", $name, ".toml")))),*]
    };
}

/// Each name with its TOML.
pub const BUILT_IN: &[(&str, &str)] = embed![
    "agrawal",
    "douceur",
    "meyer",
    "wang_os",
    "wang_lanl",
    "dabre",
    "pramod",
    "grundman",
    "fs-drift",
    "fsfb",
    "git",
    "pvr",
    "refill",
    "mail",
    "interleave",
    "database",
    "vm-host",
    "logs",
    "holes"
];
