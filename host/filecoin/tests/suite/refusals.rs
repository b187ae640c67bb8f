//! Invalid requests, and their error messages.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use proofbay_filecoin::{Job, Request, WitnessPath};
use proofbay_groth16::Statement;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::Value;

use crate::{compile, sample};

/// Runs every check that a request goes through before it reaches a device.
fn admit(request: &Request) -> Result<Job, String> {
    let job = Job::new(request, WitnessPath::Native).map_err(|error| error.to_string())?;
    (0..job.partitions()).try_for_each(|k| job.check(k)).map_err(|error| error.to_string())?;
    Ok(job)
}

#[track_caller]
fn assert_refused(request: &Request, change: impl FnOnce(&mut Request), cause: &str) {
    let mut request = request.clone();
    change(&mut request);
    let message = admit(&request).err().expect("it must be refused");
    assert!(message.contains(cause), "{message}");
}

/// Changes the JSON inside a PoRep's `Phase1Out`.
fn edit_phase1_output(request: &mut Request, edit: impl FnOnce(&mut Vec<u8>)) {
    let mut wrapper: Value = serde_json::from_slice(&request.vanilla_proof).unwrap();
    let mut json = STANDARD.decode(wrapper["Phase1Out"].as_str().unwrap()).unwrap();
    edit(&mut json);
    wrapper["Phase1Out"] = STANDARD.encode(json).into();
    request.vanilla_proof = wrapper.to_string().into();
}

fn set(pointer: &str, value: impl Into<Value>) -> impl FnOnce(&mut Request) {
    move |request| {
        edit_phase1_output(request, |json| {
            let mut output: Value = serde_json::from_slice(json).unwrap();
            *output.pointer_mut(pointer).expect(pointer) = value.into();
            *json = output.to_string().into();
        })
    }
}

#[test]
fn a_porep_is_told_the_field_or_the_challenge() {
    let request = sample("porep-2k");
    let challenge = "/vanilla_proofs/StackedDrg2KiBV1/0/1";
    assert_refused(&request, |r| r.proof_kind = 0, "proof_kind: is 0");
    assert_refused(&request, |r| r.vanilla_proof.clear(), "vanilla_proof: is empty");
    assert_refused(&request, |r| r.miner_id = 1001, "of miner 1001");
    assert_refused(&request, |r| r.sector_number += 1, "sector_number");
    assert_refused(&request, set("/seed", vec![9; 32]), "is asked for");
    assert_refused(&request, set("/comm_r", vec![1; 32]), "comm_r is not the hash");
    assert_refused(
        &request,
        set("/comm_r", vec![255; 32]),
        "Phase1Out.comm_r: is damaged: 32 bytes are too large",
    );
    assert_refused(
        &request,
        set("/vanilla_proofs/StackedDrg2KiBV1", Vec::<u8>::new()),
        "has 0 partitions; it needs 1",
    );
    let label = format!("{challenge}/replica_column_proofs/exp_parents/2/column/rows/0");
    assert_refused(
        &request,
        set(&label, vec![1; 32]),
        "partition 0, challenge 1: parent 8: its leaf and path do not hash",
    );
    let index = format!("{challenge}/comm_d_proofs/data/Single/path/path/0/index");
    assert_refused(
        &request,
        set(&index, u64::MAX),
        "challenge 1: comm_d_proofs: its path has an index out of range",
    );

    // cuzk's benchmark client sends this proof type and size whatever the sector is, so they must
    // be ignored.
    admit(&Request { registered_proof: 0, sector_size: 1 << 35, ..request }).unwrap();
}

#[test]
fn lotus_benchs_commit_input_is_a_request() {
    let request = sample("porep-2k");
    let read = Request::from_file(&request.vanilla_proof).unwrap();
    assert_eq!(read.sector_number, request.sector_number);
    assert_eq!(admit(&read).unwrap().public_inputs(0), admit(&request).unwrap().public_inputs(0));
}

#[test]
fn a_post_is_told_the_field_or_the_sector() {
    let request = sample("wpost-2k");
    let second = format!("sector {}", request.sector_number + 1);
    assert_refused(&request, |r| r.vanilla_proofs.clear(), "vanilla_proofs: has 0 sectors");
    assert_refused(&request, |r| r.vanilla_proofs.push(Vec::new()), "at most 2");
    assert_refused(&request, |r| r.vanilla_proofs.reverse(), "ascending order");
    assert_refused(&request, |r| r.randomness.truncate(31), "randomness: has 31 bytes");
    assert_refused(&request, |r| r.randomness[31] = 0xff, "top two bits");
    assert_refused(&request, |r| r.randomness[0] ^= 1, "is asked for");
    assert_refused(&request, |r| r.registered_proof = 0, "types 5 to 14");
    assert_refused(&request, |r| r.sector_size = 1 << 35, "sector_size: is 34359738368");
    assert_refused(
        &request,
        |r| (r.registered_proof, r.sector_size) = (13, 0),
        "does not fit a sector of this size",
    );
    assert_refused(
        &request,
        |r| (r.proof_kind, r.registered_proof, _) = (4, 0, r.vanilla_proofs.pop()),
        "has 10 challenges; it needs 66",
    );
    assert_refused(
        &request,
        |r| r.vanilla_proofs[1].truncate(500),
        &format!("vanilla_proofs[1], {second}: is cut short"),
    );
    assert_refused(&request, |r| r.vanilla_proofs[1][48..56].fill(0x7f), &second);
    assert_refused(
        &request,
        |r| r.vanilla_proofs[1][150] ^= 1,
        &format!("{second}: challenge 0: its leaf and path"),
    );
}

#[test]
fn only_a_v1_window_post_depends_on_its_partition_index() {
    admit(&Request { partition_index: 3, ..sample("wpost-2k") }).unwrap();
    let v1 = proofbay_filecoin::sample("wpost-2k".parse().unwrap(), Some(5), 1).unwrap();
    assert_refused(&v1, |r| r.partition_index = 3, "is asked for");
}

#[test]
fn a_snap_is_told_the_field_or_the_challenge() {
    let request = sample("snap-2k");
    assert_refused(&request, |r| r.comm_r_new.clear(), "comm_r_new: has 0 bytes");
    assert_refused(&request, |r| r.comm_r_old[0] ^= 1, "comm_r_old is not the hash");
    assert_refused(&request, |r| r.comm_d_new[0] ^= 1, "comm_d_new");
    assert_refused(&request, |r| r.registered_proof = 5, "registered_proof");
    assert_refused(&request, |r| r.vanilla_proofs.push(Vec::new()), "has 2 partitions; it needs 1");
    assert_refused(&request, |r| r.vanilla_proofs[0].push(0), "vanilla_proofs[0]: is damaged");
    assert_refused(&request, |r| r.vanilla_proofs[0][40] ^= 1, "apex leaves do not hash");
    admit(&Request { sector_size: 0, ..request }).unwrap();
}

/// This test makes no proofs. Groth16 is complete, so it is enough that the witness satisfies the
/// circuit for the statement's inputs. The command line's tests also prove some damaged requests.
#[test]
fn a_request_with_any_byte_changed_or_cut_is_refused_or_provable() {
    for (circuit, rounds) in
        [("porep-2k", 400), ("snap-2k", 400), ("wpost-2k", 1500), ("winning-2k", 400)]
    {
        let request = sample(circuit);
        let original = admit(&request).unwrap();
        let compiled = compile(original.circuit());
        let sound = original.witness(0, None).unwrap();
        assert_eq!(compiled.first_violation(&sound), None);
        let mut refused = 0;
        for seed in 0..rounds {
            let Ok(job) = damaged(request.clone(), &mut ChaCha8Rng::seed_from_u64(seed))
                .and_then(|request| admit(&request))
            else {
                refused += 1;
                continue;
            };
            let witness = job.witness(0, None).unwrap();
            assert_eq!(witness.public_inputs(), job.public_inputs(0), "{circuit}, seed {seed}");
            assert!(
                witness.first_difference(&sound).is_none()
                    || compiled.first_violation(&witness).is_none(),
                "{circuit}, seed {seed}"
            );
        }
        assert!(refused > rounds / 2, "{circuit}: only {refused} were refused");
    }
}

/// Flips one bit in, or truncates, the request's file, one of its vanilla proofs or one of its
/// other fields.
fn damaged(mut request: Request, rng: &mut ChaCha8Rng) -> Result<Request, String> {
    let layer = rng.gen_range(0..8);
    let cut = rng.gen_ratio(1, 10);
    let bit = rng.gen_range(0..8);
    let place = rng.r#gen::<usize>();
    let damage = |bytes: &mut Vec<u8>| {
        let place = place % bytes.len();
        if cut { bytes.truncate(place) } else { bytes[place] ^= 1 << bit }
    };
    if layer == 0 {
        let mut file = request.to_file();
        damage(&mut file);
        return Request::from_file(&file).map_err(|error| error.to_string());
    } else if layer > 1 && !request.vanilla_proof.is_empty() {
        edit_phase1_output(&mut request, damage);
        return Ok(request);
    }
    let Request {
        vanilla_proof,
        vanilla_proofs,
        randomness,
        comm_r_old,
        comm_r_new,
        comm_d_new,
        ..
    } = &mut request;
    let small = [vanilla_proof, randomness, comm_r_old, comm_r_new, comm_d_new]
        .into_iter()
        .filter(|field| layer == 1 && !field.is_empty());
    let mut fields: Vec<_> = small.chain(vanilla_proofs).collect();
    let chosen = rng.gen_range(0..fields.len());
    damage(fields[chosen]);
    Ok(request)
}
