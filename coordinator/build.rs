//! Builds the two scripts that every report embeds, and their hashes for its Content-Security-Policy.

use std::error::Error;
use std::fs;
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha256};

fn main() -> Result<(), Box<dyn Error>> {
    // `include_dir!` in `console/assets.rs` does not detect added files.
    println!("cargo::rerun-if-changed=web");
    let tags = plotly::Plot::offline_js_sources();
    let (first_tag, _) = tags.split_once("</script>").ok_or("the plotly crate holds no script")?;
    let (_, plotly) = first_tag.split_once('>').ok_or("the plotly crate holds no script")?;
    let mut report = String::new();
    bundle_module("report.js", &mut Vec::new(), &mut report)?;

    let output_directory = PathBuf::from(std::env::var("OUT_DIR")?);
    let mut hashes = Vec::new();
    for (name, script) in
        [("plotly.js", plotly), ("report.js", &format!("(() => {{\n\"use strict\";\n{report}}})();\n"))]
    {
        // Browsers normalize line endings before they hash a script.
        let script = script.replace("\r\n", "\n");
        hashes.push(format!("'sha256-{}'", BASE64_STANDARD.encode(Sha256::digest(&script))));
        fs::write(output_directory.join(name), script)?;
    }
    println!("cargo::rustc-env=SCRIPT_HASHES={}", hashes.join(" "));
    Ok(())
}

/// Appends `module` to `script` after its dependencies, all in one scope, because a page that is opened from
/// disk cannot import. `visited` lists the modules that are already bundled.
fn bundle_module(module: &str, visited: &mut Vec<String>, script: &mut String) -> Result<(), Box<dyn Error>> {
    visited.push(module.into());
    let mut module_body = String::new();
    let mut is_import = false;
    for line in fs::read_to_string(format!("web/{module}"))?.lines() {
        is_import |= line.starts_with("import ");
        if !is_import {
            module_body.extend([line.trim_prefix("export "), "\n"]);
        } else if let Some((_, dependency)) =
            line.strip_suffix("\";").and_then(|line| line.split_once("\"./"))
        {
            is_import = false;
            if !visited.iter().any(|module| module == dependency) {
                bundle_module(dependency, visited, script)?;
            }
        }
    }
    script.push_str(&module_body);
    Ok(())
}
