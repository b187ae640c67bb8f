//! `proofbay plan`: the card memory, host memory and disk that a config needs, worked out without a key or a
//! card. The estimates come from the backend, and the budget is calculated with the scheduler's own
//! functions.

use anyhow::{Context, Result, anyhow, ensure};
use bytesize::ByteSize;
use proofbay_engine::memory::{KeyBytes, lockable_share, working_limit};
use proofbay_engine::{BackendChoice, Failure, memory_limit};
use proofbay_filecoin::{CircuitId, Kind, SectorSize};
use proofbay_keys::{KeyFile, KeyForm};
use proofbay_plugin_api::{Estimate, Priority};
use proofbay_prover::filecoin::{compile, engine_kind, usual_class, usual_priority};
use proofbay_runtime::{BackendInfo, Library, LoadError};
use serde::Serialize;

use crate::config::{Config, Flags};
use crate::lifecycle::KeyFiles;
use crate::lifecycle::{has_card, loadable_copy};

/// Describes the machine to plan for. Whatever is left unset is taken from this machine and the config.
#[derive(Default)]
pub struct Machine {
    /// The memory of each of its cards, by ordinal.
    pub cards: Vec<u64>,
    /// Its host memory, in bytes.
    pub memory: Option<u64>,
    /// Whether to assume prepared keys, even if the key folder has none.
    pub is_prepared: bool,
    /// The circuits to plan for, in place of those that the config serves.
    pub circuits: Vec<CircuitId>,
}

/// What one circuit needs. Sizes are in bytes.
#[derive(Serialize)]
pub struct CircuitPlan {
    /// The circuit.
    #[serde(skip)]
    pub circuit: CircuitId,
    /// Whether its key is a prepared one.
    pub prepared: bool,
    /// The ordinals of the devices that would prove it.
    pub devices: Vec<u32>,
    /// The least card memory with which the circuit can be proved.
    pub least_card_bytes: u64,
    /// The card memory that the circuit uses when nothing has to be streamed.
    pub full_card_bytes: u64,
    /// How much of the key must be streamed to the smallest card that can prove the circuit.
    pub streamed_bytes: u64,
    /// The share of the host memory budget that the circuit needs: its key, and one witness.
    pub memory_bytes: u64,
    /// The additional share of the budget that the circuit gets, to keep its memory-mapped key page-locked.
    pub locked_bytes: u64,
    /// The size of the key's file. If the key is prepared, only the prepared file counts, because it can
    /// replace the `.params`.
    pub disk_bytes: u64,
    /// Why the circuit cannot be proved, with the remedy.
    pub problem: Option<String>,
    #[serde(skip)]
    witness_bytes: u64,
    #[serde(skip)]
    mapped_bytes: u64,
}

/// What a machine can do under a config.
pub struct Plan {
    /// The backend's name.
    pub backend: String,
    /// The memory of each device, by ordinal.
    pub cards: Vec<u64>,
    /// The budget for memory.
    pub budget: u64,
    /// The least budget in which all keys stay loaded, with a witness for each.
    pub budget_for_all: u64,
    /// Whether the keys evict each other in `budget`.
    pub takes_turns: bool,
    /// The plan for each circuit, with WinningPoSt first.
    pub circuits: Vec<CircuitPlan>,
}

struct Planner<'a> {
    config: &'a Config,
    machine: &'a Machine,
    library: Library,
    info: BackendInfo,
    /// Each device's model, UUID and memory.
    devices: Vec<(String, String, u64)>,
    /// The memory that the never-evicted keys take on each device and, in the next field, of the host's
    /// budget.
    staying_on_card: Vec<u64>,
    staying_in_memory: u64,
}

/// The config to plan for.
pub struct PlanConfig(Config);

impl PlanConfig {
    /// Reads the config. Also makes a backend that is loaded into this process assume the same number of
    /// threads as a worker would have.
    ///
    /// # Safety
    ///
    /// This sets an environment variable, so no other thread may have started.
    pub unsafe fn read(flags: Flags, machine: &Machine) -> Result<Self> {
        let memory = machine.memory.unwrap_or_else(memory_limit);
        let config = Config::read_for(&flags.with_default_config(), memory)?;
        // A backend estimates without an opened device, so the ABI does not pass it a number of threads. The
        // backend uses the thread count of its own copy of rayon, which can be set only through this
        // variable.
        if config.backend.threads > 0 {
            // SAFETY: the caller guarantees that no other thread is running, so nothing reads the environment
            // concurrently.
            unsafe { std::env::set_var("RAYON_NUM_THREADS", config.backend.threads.to_string()) };
        }
        Ok(Self(config))
    }
}

/// Works out the plan. This compiles each circuit that is not in the circuit cache.
pub fn plan(PlanConfig(config): PlanConfig, machine: &Machine) -> Result<Plan> {
    let mut planner = Planner::new(&config, machine)?;
    let wanted = planner.circuits();
    ensure!(
        !wanted.is_empty(),
        "the config serves none of Filecoin's kinds, and a plan covers only those; check circom circuits with `proofbay doctor`"
    );
    let mut circuits = Vec::new();
    for circuit in wanted {
        circuits
            .push(planner.circuit(circuit).with_context(|| format!("cannot plan for {circuit}"))?);
    }

    let budget = config.engine.budget;
    let mut used = 0;
    for plan in circuits.iter_mut().filter(|plan| plan.problem.is_none()) {
        let spare =
            working_limit(budget, Priority::NORMAL).saturating_sub(used + plan.memory_bytes);
        let streamed = if plan.streamed_bytes > 0 { plan.mapped_bytes } else { 0 };
        plan.locked_bytes = streamed.min(lockable_share(spare, usual_class(plan.circuit.kind)));
        used += plan.memory_bytes - plan.witness_bytes + plan.locked_bytes;
    }
    let all = circuits.iter().map(|plan| plan.memory_bytes).sum();
    let budget_for_all = (1..)
        .map(|units| units << 24)
        .find(|&budget| working_limit(budget, Priority::NORMAL) >= all);
    Ok(Plan {
        backend: planner.info.name,
        cards: planner.devices.iter().map(|device| device.2).collect(),
        budget,
        budget_for_all: budget_for_all.expect("the range has no end"),
        takes_turns: takes_turns(&circuits, budget),
        circuits,
    })
}

/// Whether two or more evictable keys fit the budget one at a time, but not all together with a witness.
fn takes_turns(circuits: &[CircuitPlan], budget: u64) -> bool {
    let provable = || circuits.iter().filter(|plan| plan.problem.is_none());
    let evictable = provable().filter(|plan| !usual_class(plan.circuit.kind).keeps_key);
    let keys: u64 = provable().map(|plan| plan.memory_bytes - plan.witness_bytes).sum();
    let witness = provable().map(|plan| plan.witness_bytes).max().unwrap_or(0);
    evictable.count() > 1 && keys + witness > working_limit(budget, Priority::NORMAL)
}

impl<'a> Planner<'a> {
    fn new(config: &'a Config, machine: &'a Machine) -> Result<Self> {
        let usual = if has_card() || !machine.cards.is_empty() { "cuda" } else { "built-in" };
        let name = config.backend.path.as_deref().unwrap_or(usual);
        let path = proofbay_prover::backend::locate(name).map_err(|error| match error {
            LoadError::UnknownName { file, folders, .. } if name.eq_ignore_ascii_case("cuda") => anyhow!(
                "a plan for a card takes its figures from the CUDA backend, and {file} is in none of {folders:?}; build it with scripts/build-cuda, which needs no card, or give its path with --backend"
            ),
            error => error.into(),
        })?;
        let library = match loadable_copy(path.as_deref(), config)? {
            Some(file) => Library::from_file(file)?,
            None => proofbay_prover::backend::load("built-in")?,
        };
        let info = BackendInfo::of(&library);
        let devices: Vec<_> = match &info.devices {
            _ if !machine.cards.is_empty() => machine
                .cards
                .iter()
                .map(|&bytes| (ByteSize(bytes).to_string(), String::new(), bytes))
                .collect(),
            Ok(devices) => {
                devices.iter().map(|d| (d.name.clone(), d.uuid.clone(), d.memory_bytes)).collect()
            }
            Err(reason) => {
                return Err(anyhow!(
                    "{name} has no device here, so describe one with --card: {reason}"
                ));
            }
        };
        let staying_on_card = vec![0; devices.len()];
        Ok(Self { config, machine, library, info, devices, staying_on_card, staying_in_memory: 0 })
    }

    /// The circuits to plan for, in the order in which a daemon would load their keys. A kind without a key
    /// is planned at the largest sector size of the other keys, or at 32 GiB if there are none.
    fn circuits(&self) -> Vec<CircuitId> {
        let mut circuits = self.machine.circuits.clone();
        let files = KeyFiles::scan(self.config, self.info.key_forms(), &KeyFiles::default());
        if !circuits.is_empty() {
            // Add the WinningPoSt key, because a daemon keeps it loaded whatever else it proves.
            let is_kept = |circuit: &CircuitId| {
                circuit.kind == Kind::WinningPoSt && self.config.takes(circuit.kind)
            };
            let large = files.circuits().filter(|circuit| circuit.size >= SectorSize::GiB32);
            circuits.extend(large.chain(self.config.preload.iter().copied()).filter(is_kept));
        } else {
            let known = files.circuits().chain(self.config.preload.iter().copied());
            let size = known.map(|circuit| circuit.size).max().unwrap_or(SectorSize::GiB32);
            circuits.extend(
                self.config.preload.iter().filter(|circuit| self.config.takes(circuit.kind)),
            );
            for kind in Kind::ALL.into_iter().filter(|&kind| self.config.takes(kind)) {
                circuits.push(
                    *files.served(self.config, kind).first().unwrap_or(&CircuitId { kind, size }),
                );
            }
        }
        circuits.sort_by_key(|circuit| circuit.kind != Kind::WinningPoSt);
        let mut seen = std::collections::BTreeSet::new();
        circuits.retain(|&circuit| seen.insert(circuit));
        circuits
    }

    fn circuit(&mut self, circuit: CircuitId) -> Result<CircuitPlan> {
        let compiled = compile(circuit)?;
        let stays = usual_class(circuit.kind).keeps_key;
        let mut estimates = Vec::new();
        for ordinal in self.ordinals_for(circuit.kind)? {
            let given = &self.config.backend.options;
            let options = match self.machine.cards.is_empty() {
                true => self.library.tuned_options(ordinal, given)?,
                false => self.library.complete_options(given)?,
            };
            let mut estimate =
                self.library.estimate(&compiled, &options, self.devices[ordinal as usize].2)?;
            let staying = &mut self.staying_on_card[ordinal as usize];
            estimate.usable_bytes = estimate.usable_bytes.saturating_sub(*staying);
            *staying += if stays { estimate.footprint.device_bytes } else { 0 };
            estimates.push((ordinal, estimate));
        }
        let fits =
            |estimate: &Estimate| estimate.footprint.least_device_bytes <= estimate.usable_bytes;
        let able: Vec<_> = estimates.iter().filter(|(_, estimate)| fits(estimate)).collect();
        let largest = estimates
            .iter()
            .map(|(_, estimate)| *estimate)
            .max_by_key(|estimate| estimate.usable_bytes);
        let Estimate { footprint, usable_bytes } = largest.unwrap_or_default();
        let shortfall = |Estimate { footprint, usable_bytes }: Estimate| {
            footprint.device_bytes.saturating_sub(usable_bytes)
        };

        let best_form = self.info.key_forms().best;
        let on_disk = self.config.keys.folder.paths(circuit).form(best_form) > KeyForm::Params;
        let prepared = on_disk || self.machine.is_prepared && best_form > KeyForm::Params;
        let key = KeyBytes::of(&compiled);
        let is_mapped = prepared && !stays && self.info.limits_locking();
        let witness_bytes = circuit.witness_bytes(&compiled);
        let key_bytes = key.counted(is_mapped, footprint.host_bytes, estimates.len());
        let memory_bytes = key_bytes + witness_bytes;
        let budget = self.config.engine.budget;
        let room = working_limit(budget, usual_priority(circuit.kind))
            .saturating_sub(self.staying_in_memory);
        self.staying_in_memory += if stays { key_bytes } else { 0 };

        let name = circuit.to_string();
        let problem = if estimates.is_empty() {
            Some(Failure::AllReserved(engine_kind(circuit.kind).name))
        } else if able.is_empty() {
            let [needed, usable] = [footprint.least_device_bytes, usable_bytes].map(ByteSize);
            let reason = format!(
                "it needs {needed} on the card, which can give it {usable}; use a larger one, or raise the backend's memory_limit if that is set"
            );
            Some(Failure::NoDeviceFits { name, reason })
        } else {
            let [needed, room, total] = [memory_bytes, room, budget].map(ByteSize);
            (needed > room).then_some(Failure::NeverFits { name, needed, room, total })
        };
        Ok(CircuitPlan {
            circuit,
            prepared,
            devices: able.iter().map(|(ordinal, _)| *ordinal).collect(),
            least_card_bytes: footprint.least_device_bytes,
            full_card_bytes: footprint.device_bytes,
            streamed_bytes: able
                .iter()
                .map(|(_, estimate)| shortfall(*estimate))
                .max()
                .unwrap_or(0)
                .min(key.queries),
            memory_bytes,
            locked_bytes: 0,
            disk_bytes: if prepared { key.queries } else { KeyFile::bytes(&compiled) },
            problem: problem.map(|failure| crate::config::explain(&failure)),
            witness_bytes,
            mapped_bytes: if is_mapped { key.queries } else { 0 },
        })
    }

    fn ordinals_for(&self, kind: Kind) -> Result<Vec<u32>> {
        let mut choice = BackendChoice::default();
        choice.devices.clone_from(&self.config.backend.devices);
        choice.reserved.clone_from(&self.config.backend.reserved);
        let devices: Vec<_> =
            self.devices.iter().map(|(name, uuid, _)| (&**name, &**uuid)).collect();
        Ok(choice.ordinals_for(engine_kind(kind), &self.info.name, &devices)?)
    }
}
