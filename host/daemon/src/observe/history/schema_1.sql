-- A history of schema 1, for the test that every release opens it. Never change this file.
PRAGMA user_version = 1;
CREATE TABLE jobs (
    sequence INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    job TEXT NOT NULL,
    state TEXT AS (job ->> 'state')
);
CREATE INDEX unproved ON jobs (sequence) WHERE state != 'completed';
INSERT INTO jobs (id, job) VALUES
    ('0badcafe-1', '{"id":"0badcafe-1","request_id":"deadline 3","kind":"window-post","circuit":"wpost-2k",
        "miner_id":1000,"sector_number":7,"state":"failed","error":"partition 0 failed 4 times","waiting_for":"",
        "accepted_unix_ms":1798310000000,"queue_wait_ms":1,"srs_load_ms":2,"synthesis_ms":3,"gpu_compute_ms":4,"total_ms":15,
        "attempts":[{"partition":0,"number":1,"device":"0","backend":"cpu","start_ms":6,"duration_ms":4,"outcome":"failed","error":"no"}],
        "phases":[{"name":"witness","count":1,"us":3000}],"has_request":false}'),
    ('0badcafe-2', '{"id":"0badcafe-2","state":"completed"}'),
    ('0badcafe-3', '{"id":"0badcafe-3","state":"pending"}');
