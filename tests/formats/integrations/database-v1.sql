BEGIN TRANSACTION;
CREATE TABLE failed_jobs (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
	queue TEXT NOT NULL,
	job_id TEXT,
	job TEXT,
	error TEXT,
	traceback TEXT,
	payload TEXT NOT NULL,
	group_key TEXT,
	failed_at DATETIME DEFAULT CURRENT_TIMESTAMP NOT NULL,
	available_at DATETIME DEFAULT CURRENT_TIMESTAMP NOT NULL,
	receives INTEGER DEFAULT '0' NOT NULL
);
INSERT INTO "failed_jobs" VALUES(1,'default','broken','tests.support.app.Scripted','ValueError: it broke','Traceback','{"v": 1, "id": "broken", "job": "tests.support.app.Scripted", "data": {"key": "failed"}, "failure": {"type": "ValueError", "text": "it broke", "traceback": "Traceback", "attempts": 1, "at": 1798945000, "queue": "default"}}',NULL,'2026-01-01 00:00:00.564250','2026-01-01 00:00:00.564250',0);
CREATE TABLE jobs (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
	queue TEXT NOT NULL,
	job_id TEXT,
	job TEXT,
	payload TEXT NOT NULL,
	group_key TEXT,
	created_at DATETIME DEFAULT CURRENT_TIMESTAMP NOT NULL,
	available_at DATETIME DEFAULT CURRENT_TIMESTAMP NOT NULL,
	receives INTEGER DEFAULT '0' NOT NULL
);
INSERT INTO "jobs" VALUES(1,'default','aa240c0c-94e2-47b4-8caf-e48506ec5f5e','tests.support.app.Scripted','{"v":1,"id":"aa240c0c-94e2-47b4-8caf-e48506ec5f5e","job":"tests.support.app.Scripted","group":"tenant-7","queued_at":1767225600.535,"data":{"key":"waiting","runs":["ok"],"padding":""}}','tenant-7','2026-01-01 00:00:00.535917','2026-01-01 00:00:00.550894',1);
INSERT INTO "jobs" VALUES(2,'default','51c0ca26-3a98-4d23-a6fe-728a36f3d4a1','tests.support.app.Scripted','{"v":1,"id":"51c0ca26-3a98-4d23-a6fe-728a36f3d4a1","job":"tests.support.app.Scripted","queued_at":1767225600.56,"data":{"key":"fresh","runs":["ok"],"padding":""}}',NULL,'2026-01-01 00:00:00.560614','2026-01-01 00:00:00.560614',0);
CREATE TABLE sqsjobs_store (
	prefix TEXT NOT NULL,
	folder BLOB NOT NULL,
	name BLOB NOT NULL,
	value TEXT NOT NULL,
	version TEXT NOT NULL,
	expires_at DATETIME NOT NULL,
	PRIMARY KEY (prefix, folder, name)
);
INSERT INTO "sqsjobs_store" VALUES('',X'612F666F6C646572',X'6E616D65','{"n": 1}','53d2605ce839f19f','2125-12-08 00:00:00.571840');
CREATE INDEX jobs_by_time ON jobs (queue, available_at, id);
CREATE INDEX failed_jobs_by_time ON failed_jobs (queue, available_at, id);
CREATE INDEX ix_sqsjobs_store_expires_at ON sqsjobs_store (expires_at);
COMMIT;
