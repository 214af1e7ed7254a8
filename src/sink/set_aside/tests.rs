//! Holds the ranges to taking each event once, in order and within its limit, whatever is kept, read again or lost in a
//! restart.

use super::*;

const DATABASES: [&str; 3] = ["a", "b", "c"];
const EVENTS: i64 = 120;

fn lsn(commit: i64) -> Lsn {
    format!("00000001:{commit:08x}:0001").parse().unwrap()
}

/// A record names its offset, which is also the number of its commit.
fn offset_of(record: &[u8]) -> i64 {
    i64::from_be_bytes(record.try_into().unwrap())
}

#[test]
fn each_event_is_taken_once_in_order_and_within_its_limit() {
    for seed in 0..400 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let owners: Vec<usize> = (0..EVENTS).map(|_| rng.usize(..DATABASES.len())).collect();
        let memory = Memory::new([0, 2000, 1 << 20][rng.usize(..3)]);
        let (mut state, mut cuts) = (TenantsState::default(), [0; 3]);
        let mut ranges = Ranges::new(&state, &memory, false);
        // `end` is the offset after the last event that has been read, and `stored` is what the last commit had.
        let (mut position, mut end, mut taken, mut stored) = (0, 0, Vec::new(), (0, 0));
        for step in 0.. {
            assert!(step < 20_000, "seed {seed} makes no progress");
            let before = taken.len();
            match rng.u8(..40) {
                0..4 => cuts[rng.usize(..3)] += rng.i64(0..20),
                4 => (state.set_aside, stored) = (ranges.drain(), (end, taken.len())),
                5 if step < 500 => {
                    (ranges, position, end) = (Ranges::new(&state, &memory, false), stored.0, stored.0);
                    taken.truncate(stored.1);
                }
                6..10 => {
                    if let Some(to) = ranges.rewinds().remove(&0) {
                        ranges.note_rewind(0, to);
                        position = to;
                    }
                }
                10..14 => taken.extend(ranges.take_admitted().ok().unwrap().iter().map(|record| offset_of(record))),
                _ if position < EVENTS => {
                    let (database, record) = (DATABASES[owners[position as usize]], position.to_be_bytes());
                    let event = (position, Mark { epoch: 1, commit: Some(lsn(position)) }, &record[..]);
                    let offer = if position < end { Ranges::offer_again } else { Ranges::offer_new };
                    taken.extend(offer(&mut ranges, database, 0, event).then_some(position));
                    (position, end) = (position + 1, end.max(position + 1));
                    ranges.pass(0, position).ok().unwrap();
                }
                _ => {}
            }
            assert!(taken.iter().skip(before).all(|at| *at <= cuts[owners[*at as usize]]), "seed {seed} passes a cut");
            let limit = |cut| Limit { lsn: Some(lsn(cut)), whole_before: 0 };
            let by_database = DATABASES.map(String::from).into_iter().zip(cuts.map(limit)).collect();
            ranges.set_limits(Arc::new(Limits { by_database, others: None }));
            if end == EVENTS && ranges.is_empty() {
                break;
            }
        }
        let mut expected: Vec<i64> = (0..EVENTS).collect();
        [&mut taken, &mut expected].into_iter().for_each(|events| events.sort_by_key(|at| owners[*at as usize]));
        assert_eq!(taken, expected, "seed {seed}");
    }
}
