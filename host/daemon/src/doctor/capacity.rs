//! Whether the devices and the budget can ever hold each key that the config serves.

use std::sync::Arc;

use bytesize::ByteSize;
use proofbay_engine::memory::working_limit;
use proofbay_engine::{Engine, Failure};
use proofbay_filecoin::Kind;
use proofbay_prover::filecoin::{FilecoinKey, usual_class};

use super::Findings;
use crate::config::Config;
use crate::lifecycle::KeyFiles;

/// Reports each served key that cannot fit. Faults in a key's files or in a device are ignored here, because
/// other checks report them.
pub(super) async fn check(
    findings: &mut Findings<'_>,
    config: &Config,
    files: &KeyFiles,
    engine: &Engine,
) {
    let budget = config.engine.budget;
    let mut staying = 0;
    let kinds = Kind::ALL.into_iter().rev().filter(|&kind| config.takes(kind));
    for circuit in kinds.flat_map(|kind| files.served(config, kind)) {
        let key = Arc::new(FilecoinKey::following(circuit, Arc::new(config.keys.clone().into())));
        let class = usual_class(circuit.kind);
        let (compiled, key_bytes) = match engine.estimate(key.clone(), class).await {
            Ok(estimated) => estimated,
            Err(failure @ Failure::NoDeviceFits { .. }) => {
                findings.problem(
                    "device",
                    failure.to_string(),
                    "do that, or leave this kind out of daemon.kinds",
                );
                continue;
            }
            Err(_) => continue,
        };
        let needed = key_bytes + circuit.witness_bytes(&compiled);
        let room = working_limit(budget, class.priority).saturating_sub(staying);
        if needed > room {
            let [needed, room, budget] = [needed, room, budget].map(ByteSize);
            findings.problem(
                "memory",
                format!("the budget of {budget} cannot hold the {circuit} key: that needs {needed}, and can have {room}"),
                "prepare the key, or raise memory.total_budget or the memory; `proofbay plan` tells by how much",
            );
        } else if class.keeps_key && engine.preload(key, class).await.is_ok() {
            // As in a daemon, this key now stays loaded, and leaves less room for the keys that follow.
            staying += key_bytes;
        }
    }
}
