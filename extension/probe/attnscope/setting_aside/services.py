"""Keeps a check from starting a Weights & Biases run, and from changing the Hugging Face Hub."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from typing import Any

from attnscope.base.patching import Function
from attnscope.setting_aside.importing import Patch
from attnscope.setting_aside.journal import Journal

_COMMITS = "create_commit upload_file upload_folder delete_file delete_files delete_folder"
_OTHER_CHANGES = """upload_large_folder preupload_lfs_files delete_repo move_repo create_branch
    delete_branch create_tag delete_tag update_repo_settings update_repo_visibility
    super_squash_history permanently_delete_lfs_files create_discussion create_pull_request
    merge_pull_request add_collection_item create_bucket delete_bucket move_bucket copy_files
    batch_bucket_files"""
# These read the repository that they have just made, and would not find it.
_PUSHES = (
    "transformers.utils.hub:PushToHubMixin.push_to_hub",
    "diffusers.utils.hub_utils:PushToHubMixin.push_to_hub",
    "datasets.arrow_dataset:Dataset.push_to_hub",
    "datasets.dataset_dict:DatasetDict.push_to_hub",
    "datasets.iterable_dataset:IterableDataset.push_to_hub",
    "datasets.dataset_dict:IterableDatasetDict.push_to_hub",
)
_NO_COMMIT = "0" * 40


def patches(journal: Journal) -> list[Patch]:
    # This also covers `wandb.login`, and programs that have no probe.
    os.environ["WANDB_MODE"] = "disabled"

    def init(original: Any, /, *args: Any, **kwargs: Any) -> Any:
        journal.note_once("withheld", "a Weights & Biases run")
        return original(*args, **{**kwargs, "mode": "disabled"})

    def skipping(result: str) -> Function:
        def around(original: Any, /, *args: Any, **kwargs: Any) -> Any:
            repo_id = str(_arguments(original, args, kwargs).get("repo_id") or "unnamed")
            journal.note_once("withheld", f"a push to {repo_id} on the Hugging Face Hub")
            answer = _answer(result, repo_id)
            return _as_future(answer) if kwargs.get("run_as_future") else answer

        return around

    results = {
        "create_repo": "repository",
        **dict.fromkeys(_COMMITS.split(), "commit"),
        **dict.fromkeys(_OTHER_CHANGES.split(), "nothing"),
    }
    return [
        ("wandb.sdk.wandb_init:init", init),
        *((name, skipping("commit")) for name in _PUSHES),
        *(
            # The module's functions are methods of an instance, bound before the class is patched.
            (f"huggingface_hub.hf_api:{owner}{name}", skipping(result))
            for name, result in results.items()
            for owner in ("HfApi.", "")
        ),
    ]


def _arguments(function: Any, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    import inspect

    with suppress(TypeError, ValueError):
        return {**inspect.signature(function).bind_partial(*args).arguments, **kwargs}
    return kwargs


def _answer(result: str, repo_id: str) -> Any:
    """What the Hub would have returned, as far as scripts look at it."""
    if result == "nothing":
        return None
    __import__("huggingface_hub.hf_api")
    hub = sys.modules["huggingface_hub.hf_api"]
    url = f"{hub.HfApi().endpoint}/{repo_id if '/' in repo_id else f'user/{repo_id}'}"
    if result == "repository":
        return hub.RepoUrl(url)
    address = f"{url}/commit/{_NO_COMMIT}"
    return hub.CommitInfo(
        commit_url=address, commit_message="", commit_description="", oid=_NO_COMMIT
    )


def _as_future(answer: Any) -> Any:
    from concurrent.futures import Future

    future: Future[Any] = Future()
    future.set_result(answer)
    return future
