"""Requests that schemathesis makes from the OpenAPI schema. POOLBENCH_FUZZ_EXAMPLES=500 is a thorough run."""

import os

import requests
import schemathesis
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks
from service_kit import add, matrix, sha, side

EXAMPLES = int(os.environ.get("POOLBENCH_FUZZ_EXAMPLES", "12"))
CHECKS = [
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_schema_conformance,
]
# Random names would all end at a 404.
REAL = {
    "head": "main",
    "base": sha(1)[:7],
    "commit": sha(2),
    "branch": "main",
    "machine": "ci",
    "device": "cpu",
    "base_machine": "other",
    "name": "max_pool2d",
    "impl": "mine",
    "param": ["dtype=float32"],
    "group": "job",
    "run": "pair",
}


def test_every_reply_is_one_that_the_schema_declares(store, server_url, token):
    add(store, 1, 0, matrix(1)[:4])
    add(store, 2, 1, matrix(2)[:4], group="job")
    add(store, 2, 1, matrix(2)[:4], machine={"name": "other"})
    add(store, 3, 2, matrix(3)[:4], id="pair", base=side(2, 1, matrix(2)[:4]))
    schema = schemathesis.openapi.from_url(f"{server_url}/openapi.json")
    operations = [found.ok() for found in schema.get_all_operations()]
    session = requests.Session()

    def status_of(case):
        reply = case.call(session=session, headers={"Authorization": f"Bearer {token}"})
        case.validate_response(reply, checks=CHECKS)
        return reply.status_code

    def fuzz(operation):
        @seed(0)
        @settings(
            max_examples=EXAMPLES,
            database=None,
            deadline=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        )
        @given(
            st.one_of(operation.as_strategy(generation_mode=mode) for mode in schemathesis.GenerationMode),
            st.sampled_from([{"project": "p", **REAL}, {"project": "p"}, {}]),
        )
        def call(case, real):
            case.query = {name: real.get(name, value) for name, value in (case.query or {}).items()}
            if len(real) > 1 and case.path.endswith("/runs/{id}"):
                case.path_parameters = {"id": "pair"}
            status_of(case)

        call()

    with session:
        # Whatever chance brings, these full answers are checked.
        for path in ("machines", "commits", "runs", "runs/{id}", "results", "series", "history", "compare"):
            query = {"project": "p", "head": "main" if path == "compare" else None}
            case = schema[f"/api/v1/{path}"]["GET"].Case(query=query, path_parameters={"id": "pair"})
            assert status_of(case) == 200
        for operation in sorted(operations, key=lambda found: found.method.upper() != "GET"):
            fuzz(operation)
