//! The stage behind `myrmex reveal`.

use serde::{Deserialize, Serialize};

pub use crate::shared::reveal::{FixRow, NamedPass, PassRow, Reveal, RevealRequest, RevealResponse};

use crate::shared::evidence::Evidence;
use crate::shared::global_catalog::{CatalogPhase, GlobalCatalog};
use myrmex_engine::{
    Disclosure, Job, MarkType, Partition, Partitioning, Phase, PhaseRegistry, RecordSelection, Stage,
    StageOutput, Table, TableValue, VehicleSelector, Visualizations,
};
use myrmex_model::Result;
use myrmex_model::format::format_count;
use myrmex_model::track::CoordinateSystem;
use myrmex_model::vehicle::{Plate, Pseudonym};

#[derive(clap::Args, Serialize, Deserialize)]
pub struct Params {
    /// Pseudonyms from the job's result
    #[arg(value_name = "VEHICLE")]
    #[serde(with = "as_text")]
    pub vehicles: Vec<Pseudonym>,

    /// Only the real ids, without their records
    #[arg(long)]
    pub ids_only: bool,
}

/// Serializes pseudonyms as text, since most JSON readers would round a 64-bit number.
mod as_text {
    use serde::{Deserialize, Deserializer, Serializer};

    use myrmex_model::vehicle::Pseudonym;

    pub fn serialize<S: Serializer>(vehicles: &[Pseudonym], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(vehicles.iter().map(Pseudonym::to_string))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Pseudonym>, D::Error> {
        let texts = Vec::<String>::deserialize(deserializer)?;
        texts.iter().map(|text| text.parse().map_err(serde::de::Error::custom)).collect()
    }
}

impl Stage for Reveal {
    const NAME: &str = "reveal";
    const ABOUT: &str = "Ask the sites for the real ids and the records behind a finding";
    const LISTED: bool = false;
    type Params = Params;

    fn register_phases(phases: &mut PhaseRegistry) {
        phases.add_phase::<CatalogPhase>().add_phase::<SelectiveRevealPhase>();
    }

    fn run_job(params: &Params, job: &mut Job<'_>) -> Result<StageOutput> {
        let catalog = GlobalCatalog::collect_from_sites(job, false)?;
        let request: RevealRequest =
            params.vehicles.iter().map(|&vehicle| (vehicle, !params.ids_only)).collect();
        let revealed = job.run_round::<SelectiveRevealPhase>(&request)?;
        let names = || request.keys().map(|&vehicle| (vehicle, revealed.get_real_name(vehicle)));
        let ids = Table::from_items("vehicles", names())
            .with_column("pseudonym", |(vehicle, _)| vehicle.to_string())
            .with_column("vehicle", |&(_, name)| name);
        let mut tables = vec![ids.build()];
        if !params.ids_only {
            tables.push(revealed.build_table(&catalog)?);
        }
        let summary_line = format!(
            "The sites know {} of {}, and sent {}.",
            names().filter(|(_, name)| name.is_some()).count(),
            format_count(request.len(), "vehicle"),
            format_count(revealed.rows.len() + revealed.fixes.len(), "record"),
        );
        let primary_table = if params.ids_only { "vehicles" } else { "journeys" };
        let unknown_hint =
            "A pseudonym that no site knows was made under another key, or its records have been deleted.";
        let hints = Vec::from_iter(names().any(|(_, name)| name.is_none()).then(|| unknown_hint.into()));
        let visualizations = if params.ids_only {
            Visualizations::default()
        } else {
            revealed.build_visualizations(&request, &catalog)?
        };
        Ok(StageOutput {
            summary_lines: vec![summary_line],
            hints,
            tables,
            primary_table,
            visualizations,
            ..StageOutput::default()
        })
    }
}

/// Gives the response of the phase [`Reveal`] in a job that has not loaded the site's records.
struct SelectiveRevealPhase;

impl Phase for SelectiveRevealPhase {
    const NAME: &str = <Reveal as Phase>::NAME;
    const DISCLOSURE: Disclosure = Disclosure::Records;
    type Broadcast = RevealRequest;
    type Partial = RevealResponse;
    type State = ();

    fn get_partitioning(_: &RevealRequest) -> Partitioning {
        Partitioning::CatalogOnly
    }

    fn get_audited_vehicles(request: &RevealRequest) -> Vec<Pseudonym> {
        Reveal::get_audited_vehicles(request)
    }

    fn map(request: &RevealRequest, partition: &Partition<'_>, (): &mut ()) -> Result<RevealResponse> {
        let vehicles = VehicleSelector::ByPlate(&|plate: &Plate| request.contains_key(&plate.vehicle));
        let selection = RecordSelection { vehicles, visits: None, max_record_count: u64::MAX };
        Ok(RevealResponse::from_selection(partition, &selection)?
            .unwrap_or_default()
            .select_requested(request))
    }

    fn combine(into: &mut RevealResponse, other: RevealResponse) {
        Reveal::combine(into, other);
    }
}

impl RevealResponse {
    fn build_visualizations(
        &self,
        request: &RevealRequest,
        catalog: &GlobalCatalog,
    ) -> Result<Visualizations> {
        let kind = catalog.get_record_kind()?;
        let vehicles = || request.keys().map(|&vehicle| (TableValue::from(vehicle.to_string()), vehicle));
        let evidence = if kind.is_fixes() {
            Evidence::from_fixes(
                "pseudonym",
                CoordinateSystem::from_record_kind(kind),
                vehicles().map(|(key, vehicle)| (key, self.get_fix_rows(vehicle).iter().collect())),
            )
        } else {
            Evidence::from_passes(
                "pseudonym",
                (catalog, self),
                vehicles().map(|(key, vehicle)| (key, self.get_pass_rows(vehicle).iter().collect())),
            )
        };
        let table = Table::from_items("journeys", request.keys().copied())
            .with_column("vehicle", |&vehicle| self.get_display_name(vehicle))
            .with_column("pseudonym", |vehicle| vehicle.to_string())
            .with_column("records", |&vehicle| self.count_records(vehicle))
            .build();
        let tables = vec![
            table.with_map_layer(MarkType::Lines, "records", move |row, _| evidence.build_geometry(row)),
        ];
        Ok(Visualizations { base_layer: catalog.build_base_layer(), tables, ..Visualizations::default() })
    }

    fn build_table(&self, catalog: &GlobalCatalog) -> Result<Table> {
        let kind = catalog.get_record_kind()?;
        Ok(if kind.is_fixes() {
            let table = Table::from_items("rows", &self.fixes)
                .with_column("pseudonym", |row| row.vehicle.to_string());
            FixRow::add_columns(table, CoordinateSystem::from_record_kind(kind)).build()
        } else {
            let passes = self.rows.iter().filter_map(|row| row.resolve_names(catalog));
            NamedPass::add_columns(
                Table::from_items("rows", passes)
                    .with_column("pseudonym", |pass| pass.row.vehicle.to_string()),
            )
            .build()
        })
    }
}
