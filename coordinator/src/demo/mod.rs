//! Generates small synthetic datasets for `myrmex demo` and for tests.

mod roads;
mod traffic;
mod vans;

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

pub use roads::Junction;
pub use traffic::{PlantedGroup, SyntheticDataset, SyntheticPass};

/// First line of each generated `site.toml`. It distinguishes an earlier demo's files from the user's.
const DEMO_MARKER: &str = "# Simulated by `myrmex demo`.\n";

/// The stages that the demo runs, with their options. The first result goes to the output directory, and
/// each other to a subdirectory named after its stage.
pub const DEMO_STAGES: &[(&str, InputKind)] = &[
    ("groups", InputKind::Passes),
    ("prepare", InputKind::Fixes),
    ("trips", InputKind::Fixes),
    ("areas", InputKind::Fixes),
    ("similar --k 30", InputKind::Fixes),
    ("segments", InputKind::Fixes),
    ("hotspots", InputKind::Fixes),
    ("periods", InputKind::Passes),
];

#[derive(Clone, Copy)]
pub enum InputKind {
    /// Camera passes, under `sites/`.
    Passes,
    /// GPS fixes of three carriers' vans, under `fleets/`.
    Fixes,
}

/// The directory of each generated site.
pub struct DemoInputs {
    passes: Vec<PathBuf>,
    fixes: Vec<PathBuf>,
}

impl DemoInputs {
    pub fn generate_files(directory: &Path, seed: u64) -> Result<Self> {
        let write = || -> Result<Self> {
            let passes =
                SyntheticDataset::simulate_traffic(seed, 2000).write_sites(&directory.join("sites"))?;
            Ok(Self { passes, fixes: write_fleets(&directory.join("fleets"), seed)? })
        };
        write().with_context(|| format!("cannot write the demo to {}", directory.display()))
    }

    pub fn get_sites(&self, input: InputKind) -> Vec<PathBuf> {
        match input {
            InputKind::Passes => self.passes.clone(),
            InputKind::Fixes => self.fixes.clone(),
        }
    }
}

fn write_fleets(directory: &Path, seed: u64) -> Result<Vec<PathBuf>> {
    let write = |(carrier, name): (usize, &&str)| {
        let site = create_site_directory(directory, name)?;
        let mut file = BufWriter::new(File::create(site.join("fixes.csv"))?);
        vans::write_fixes(&mut file, carrier, seed)?;
        file.flush()?;
        Ok(site)
    };
    vans::CARRIERS.iter().enumerate().map(write).collect()
}

/// Creates the directory of site `name`. Fails if it exists and is not from an earlier demo.
fn create_site_directory(directory: &Path, name: &str) -> Result<PathBuf> {
    let site = directory.join(name);
    let is_from_demo =
        fs::read_to_string(site.join("site.toml")).is_ok_and(|text| text.starts_with(DEMO_MARKER));
    ensure!(
        is_from_demo || !site.exists(),
        "{} is not from an earlier demo; choose another --out",
        site.display()
    );
    fs::create_dir_all(&site)?;
    fs::write(site.join("site.toml"), format!("{DEMO_MARKER}timezone = \"Asia/Shanghai\"\n"))?;
    Ok(site)
}

impl SyntheticDataset {
    /// Writes each site's passes and checkpoints as CSV exports, and returns the site directories.
    pub fn write_sites(&self, directory: &Path) -> Result<Vec<PathBuf>> {
        let mut directories = Vec::new();
        for (index, name) in roads::SITES.iter().enumerate() {
            let site = create_site_directory(directory, name)?;
            let mut file = BufWriter::new(File::create(site.join("checkpoints.csv"))?);
            writeln!(file, "checkpoint,lon,lat")?;
            for junction in roads::iter_junctions().filter(|junction| junction.get_site_index() == index) {
                writeln!(
                    file,
                    "{junction},{:.6},{:.6}",
                    junction.get_position().lon,
                    junction.get_position().lat
                )?;
            }
            file.flush()?;

            let mut file = BufWriter::new(File::create(site.join("passes.csv"))?);
            writeln!(file, "plate,time,checkpoint,direction,speed,colour")?;
            for SyntheticPass { wall_clock, plate, junction, heading, kmh, colour } in
                self.passes.iter().filter(|pass| pass.junction.get_site_index() == index)
            {
                writeln!(file, "{plate},{},{junction},{heading},{kmh},{colour}", wall_clock.to_civil_time())?;
            }
            file.flush()?;
            directories.push(site);
        }
        Ok(directories)
    }
}
