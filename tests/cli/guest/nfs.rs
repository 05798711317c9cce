use super::*;
use crate::support::warning_codes;

/// The server and both clients are the guest, which has no network but its loopback.
const EXPORT: &str = "
    mkdir -p export one two /var/lib/nfs/v4recovery
    touch /var/lib/nfs/etab /var/lib/nfs/rmtab
    mount -t nfsd nfsd /proc/fs/nfsd || { modprobe nfsd; mount -t nfsd nfsd /proc/fs/nfsd; }
    exportfs -i -o rw,async,fsid=0,no_root_squash,no_subtree_check 127.0.0.1:$PWD/export
    rpc.mountd -N 3 >/dev/null 2>&1
    rpc.nfsd -N 3 -G 10 -L 10 -H 127.0.0.1 2
    echo Y >/proc/fs/nfsd/v4_end_grace || true
    for client in one two; do mount -t nfs4 -o nosharecache 127.0.0.1:/ $client; mountpoint -q $client; done";

#[test]
#[ignore = "needs root and QEMU"]
fn shards_age_one_export_through_two_mounts() {
    in_guest(|| {
        shell(EXPORT);
        let one = &std::path::absolute("one").unwrap();
        age_with_a_kill(one);
        let scanned = fsage("frag one --format json").run().json();
        assert!(scanned["files"].is_null() && warning_codes(&scanned).contains(&"no_fiemap"));
        assert!(warning_codes(&bench_and_clean(one, "--odirect")).contains(&"cache_unchecked"));

        let ranks = [("one", 0), ("two", 1)]
            .map(|(mount, rank)| fsage(&format!("{SMALL_RUN} {mount} --shard {rank}/2 --out {rank}.json")).spawn());
        for rank in ranks {
            let ran = crate::support::Ran::from(rank.wait_with_output().unwrap());
            assert_eq!(ran.code, Some(0), "{}", ran.stderr);
        }
        let merged = fsage("merge 0.json 1.json").json();
        for place in ["two", "export"] {
            assert_eq!(fsage("verify").arg(place).json()["live_files"], merged["live_files"]);
        }
    });
}
