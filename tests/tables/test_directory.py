from contextlib import closing

import pytest

from tables.directory import StateDirectory
from tables.rocks import Disk
from tables.table import StorageError


def adopt(path, cluster, **changelog_ids):
    with closing(StateDirectory(path)) as directory:
        directory.check_cluster(cluster)
        directory.adopt(changelog_ids, Disk(directory.tables).discard)
        return directory


def test_two_workers_cannot_share_one(tmp_path):
    with closing(StateDirectory(tmp_path)), pytest.raises(StorageError, match="Another worker"):
        StateDirectory(tmp_path)


def test_another_clusters_state_is_refused(tmp_path):
    adopt(tmp_path, "one")
    with pytest.raises(StorageError, match="another Kafka cluster"):
        adopt(tmp_path, "two")


def test_only_the_copy_of_a_recreated_changelog_is_discarded(tmp_path):
    first = adopt(tmp_path, "one", kept="1", recreated="1")
    for name in ("kept", "recreated"):
        (first.tables / name).mkdir()
    second = adopt(tmp_path, "one", kept="1", recreated="2")
    assert [each.name for each in second.tables.iterdir()] == ["kept"]
    assert second.worker_id == first.worker_id
