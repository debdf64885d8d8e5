use actix_web::http::{StatusCode, header};
use actix_web::{HttpResponse, ResponseError};
use shardvec_protocol::{Code, Error};

pub type Reply = Result<HttpResponse, ApiError>;

/// An error on its way to becoming the documented body.
#[derive(Debug)]
pub struct ApiError(Error);

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl std::fmt::Display for ApiError {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

impl ResponseError for ApiError {
    fn status_code(&self) -> StatusCode {
        StatusCode::from_u16(self.0.code.status()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
    }

    fn error_response(&self) -> HttpResponse {
        let mut response = HttpResponse::build(self.status_code());
        if self.0.code == Code::Overloaded {
            response.insert_header((header::RETRY_AFTER, "1"));
        }
        response.insert_header((header::X_CONTENT_TYPE_OPTIONS, "nosniff")).json(&self.0)
    }
}
